package netfilter

import (
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strings"

	"example.com/nbspd/internal/inifile"
)

// daemonName is what Nbsp calls itself to the TCP wrappers.
const daemonName = "nbspd"

const wrappersRemedy = "nbspd does not obey that file: list who may connect in server_allow or server_deny (server_allow = * admits everyone)"

// A wrapperRule is a line `daemons : clients [: option]...`.
type wrapperRule struct {
	line             int
	daemons, clients []string
	options          []string
}

// checkWrappers follows hosts_access(5): the first rule that matches decides,
// in hosts.allow and then in hosts.deny, and no match admits.
func checkWrappers(hostsAllow, hostsDeny string) error {
	for _, file := range []struct {
		path   string
		admits bool
	}{{hostsAllow, true}, {hostsDeny, false}} {
		text, err := inifile.ReadFile(file.path)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("%w; it may restrict who can connect, and %s", err, wrappersRemedy)
		}
		for _, r := range parseWrappers(text) {
			sometimes, always := namesDaemon(r.daemons)
			switch {
			case !sometimes:
			case !r.admits(file.admits):
				return inifile.Errorf(file.path, r.line, "this rule restricts who can connect to %s, but %s", daemonName, wrappersRemedy)
			case always && slices.Contains(r.clients, "all") && !slices.Contains(r.clients, "except"):
				return nil // nobody gets as far as a later rule
			}
		}
	}
	return nil
}

// wrapperField ends at a colon that is neither escaped nor in an [address].
var wrapperField = regexp.MustCompile(`(?:\\.|\[[^\]]*\]|[^:])+`)

func parseWrappers(text string) []wrapperRule {
	var rules []wrapperRule
	lines := strings.Split(strings.ToLower(text), "\n")
	for i := 0; i < len(lines); i++ {
		first, line := i+1, lines[i]
		for ; strings.HasSuffix(lines[i], `\`) && i+1 < len(lines); i++ {
			line = line[:len(line)-1] + lines[i+1]
		}
		if fields := wrapperField.FindAllString(line, -1); len(fields) >= 2 && line[0] != '#' {
			rules = append(rules, wrapperRule{first, splitList(fields[0]), splitList(fields[1]), fields[2:]})
		}
	}
	return rules
}

// admits reports whether the rule's clients are sure to get in, given what
// a rule in its file does when no option says otherwise.
func (r wrapperRule) admits(byDefault bool) bool {
	for _, option := range r.options {
		switch keyword, _, _ := strings.Cut(strings.Join(strings.Fields(option), "="), "="); keyword {
		case "allow":
			return true
		case "deny", "twist", "aclexec":
			return false
		}
	}
	return byDefault
}

// namesDaemon reports whether a daemon list can match nbspd, and whether it
// does whatever address and port the server has.
func namesDaemon(list []string) (sometimes, always bool) {
	for i, token := range list {
		if token == "except" {
			exceptSometimes, exceptAlways := namesDaemon(list[i+1:])
			return sometimes && !exceptAlways, always && !exceptSometimes
		}
		name, _, atHost := strings.Cut(token, "@")
		matches := name == "all" || name == "known" || glob(name).MatchString(daemonName)
		isPort := strings.Trim(name, "0123456789") == ""
		sometimes = sometimes || matches || isPort
		always = always || matches && !atHost
	}
	return sometimes, always
}
