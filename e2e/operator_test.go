package e2e

import (
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"example.com/nbspd/internal/need"
	"example.com/nbspd/internal/rig"
)

func TestStatusTable(t *testing.T) {
	t.Parallel()
	d := newDish(t, "node_name=dish")
	master := d.master
	slave := rig.Slave(t, master.Address(), "node_name=desk")
	subscribeAs(t, master, "red\x1b[31m\tname\n")
	master.WaitClients(2)
	d.writeSmall(3)
	slave.WaitFiles(3)
	expectInTranscript(t, slave.Ctl("status"), `^All is well`, `^nbs://\S+ +dish +connected for \S+ +3 `, `/spool +files +running`)

	slave.Stop()
	master.WaitClients(1)
	table := master.Ctl("status")
	expectInTranscript(t, table,
		`^  warning: Client desk at 127.0.0.1 is away`, `^Holds +products 1 to 3`, `^Not delivered +nothing`,
		`^`+d.address+` +last frame \S+ ago +3 +3 `, `^desk +127.0.0.1 +native +waiting, .* left`, `^red\S+name\S* +127.0.0.1 +native +connected`)
	if strings.ContainsAny(table, "\x1b\t") {
		t.Errorf("a pipe got control characters: %q", table)
	}

	t.Run("colour", func(t *testing.T) {
		if runtime.GOOS != "linux" {
			need.Missing(t, "Linux's script, for a terminal")
		}
		for noColour, want := range map[string]bool{"": true, "1": false} {
			terminal := exec.Command(need.Program(t, "script"), "-qec", master.CtlCommand("status").String(), os.DevNull)
			terminal.Env = []string{"TERM=xterm", "NO_COLOR=" + noColour}
			if shown := rig.Output(t, terminal); strings.Contains(shown, "\x1b[1;33mwarning:") != want || strings.Contains(shown, "\x1b[31m") {
				t.Errorf("with NO_COLOR=%s a terminal got %q", noColour, shown)
			}
		}
	})
}

func TestHelpCompletionAndVersion(t *testing.T) {
	t.Parallel()
	ctl := func(args ...string) *exec.Cmd { return rig.Command(t, "nbspctl", args...) }
	completions := rig.Output(t, ctl("__complete", ""))
	expectInTranscript(t, completions, `^status\t`, `^tail\t`)
	for _, match := range regexp.MustCompile(`(?m)^(\w+)\t`).FindAllStringSubmatch(completions, -1) {
		if name := match[1]; name != "help" && name != "completion" {
			expectInTranscript(t, rig.Output(t, ctl(name, "--help")), `^Examples:\n(.+\n)*.*nbspctl `+name)
		}
	}
	for _, program := range []string{"nbspd", "nbspslave", "nbspctl"} {
		expectInTranscript(t, rig.Output(t, rig.Command(t, program, "--version")), `^`+program+` version \S`)
	}
}

func TestDemoCanBeLeftRunning(t *testing.T) {
	// go run would not pass the signal on.
	program := filepath.Join(rig.TempDir(t), "demo")
	buildStep(t, exec.Command("go", "build", "-buildvcs=false", "-ldflags=-w", "-o", program, "example.com/nbspd/internal/demo"))
	cmd := exec.Command(program, "--keep", "--count", "30")
	cmd.Env = append(os.Environ(), "NBSP_BIN="+filepath.Dir(rig.Program(t, "nbspd")))
	demo := rig.Start(t, cmd)
	demo.WaitLog("Press Ctrl-C")

	page := regexp.MustCompile(`slave's status page: +(\S+)`).FindStringSubmatch(demo.Log())[1]
	need.Eventually(t, "a product beyond those checked", func() bool {
		code, _ := fetchURL(t, page+"api/products/31")
		return code == http.StatusOK
	})
	demo.Signal(syscall.SIGINT)
	if state := demo.Wait(); !state.Success() {
		t.Errorf("after Ctrl-C: %v", state)
	}
}
