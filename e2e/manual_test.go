package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"example.com/nbspd/internal/need"
	"example.com/nbspd/internal/rig"
)

var (
	// A block of commands is fenced as sh, or indented.
	shellBlock  = regexp.MustCompile("(?m)^```sh\n((?s:.*?))^```|^\n((?:    .*\n)+)")
	indentation = regexp.MustCompile(`(?m)^    `)
	// A command is a here-document, or a line with any continuations.
	shellCommand = regexp.MustCompile(`(?ms)^[^\n]*<<EOF\n.*?^EOF$|^\S(?:[^\n]*\\\n)*[^\n]*`)
)

// A person types more slowly than a daemon starts or a product travels, so a
// command that fails is repeated for a while.
const typist = `
type_in() {
	printf '$ %s\n' "$1"
	local deadline=$((SECONDS + 60))
	until eval "$1"; do
		((SECONDS < deadline)) || exit 1
		sleep 0.2
	done
}
`

// buildStep runs a command that may compile for longer than the rig would wait.
func buildStep(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd.Path, err, out)
	}
	return string(out)
}

// cloneSource makes a fresh clone in home of the source as it stands, committed or not.
func cloneSource(t *testing.T, home string) string {
	origin, clone := filepath.Join(home, "origin.git"), filepath.Join(home, "nbspd")
	git := func(args ...string) {
		cmd := exec.Command(need.Program(t, "git"), args...)
		cmd.Dir, cmd.Env = rig.Checkout(t), []string{"PATH=" + os.Getenv("PATH")}
		rig.Output(t, cmd)
	}
	git("init", "--bare", origin)
	git("--git-dir", origin, "--work-tree", ".", "add", "--all")
	git("--git-dir", origin, "--work-tree", ".", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "--message", "Test")
	git("clone", "file://"+origin, clone)
	return clone
}

// followPage types the commands of a page into one shell in a fresh
// clone, and returns what appeared. The shell has a network of its own, since
// the pages use fixed ports, and whatever it leaves running ends with it.
func followPage(t *testing.T, page string) string {
	need.Root(t)
	home := rig.TempDir(t)
	clone := cloneSource(t, home)
	text, err := os.ReadFile(filepath.Join(clone, page))
	rig.Must(t, err)
	script := typist
	for _, block := range shellBlock.FindAllStringSubmatch(string(text), -1) {
		for _, command := range shellCommand.FindAllString(block[1]+indentation.ReplaceAllString(block[2], ""), -1) {
			if !strings.Contains(command, "go test") { // which is running now
				script += "type_in '" + strings.ReplaceAll(command, "'", `'\''`) + "'\n"
			}
		}
	}

	// The reader has a GOPATH of their own, but need not download the modules again.
	modules := strings.TrimSpace(rig.Output(t, exec.Command("go", "env", "GOMODCACHE")))
	shell := rig.NewNetwork(t).AddHost().Command(need.Program(t, "unshare"), "--pid", "--fork", "--kill-child", "--mount-proc", "bash", "-c", script)
	shell.Dir = clone
	shell.Env = append(os.Environ(), "GOPATH="+home, "GOBIN=", "GOMODCACHE="+modules, "GOPROXY=off", "TMPDIR="+home, "no_proxy=*")
	return buildStep(t, shell)
}

func expectInTranscript(t *testing.T, transcript string, lines ...string) {
	t.Helper()
	for _, line := range lines {
		if !regexp.MustCompile(`(?m)` + line).MatchString(transcript) {
			t.Errorf("nothing matches %q in:\n%s", line, transcript)
		}
	}
}

// TestGettingStarted is also the test of go install: the page leaves the clone straight after it.
func TestGettingStarted(t *testing.T) {
	expectInTranscript(t, followPage(t, "docs/getting-started.md"),
		`^Snow ends by noon\.$`, `^identical$`, `_sdus\d\d-`, `products 1 to 201`, `^ok: |^warning: `)
}

func TestReadme(t *testing.T) {
	expectInTranscript(t, followPage(t, "README.md"), `master's status page: http://127\.0\.0\.1:\d+/`, `missing or damaged 0, repeated 0$`)
}
