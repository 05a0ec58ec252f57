package manual

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// writePages writes the man pages of cmd and of the commands below it. Cobra's
// own generator would drop the names of the flags' values, and run each flag
// into its help.
func writePages(cmd *cobra.Command, section, dir string) error {
	for _, sub := range subcommands(cmd) {
		if err := writePages(sub, section, dir); err != nil {
			return err
		}
	}
	return os.WriteFile(filepath.Join(dir, pageName(cmd)+"."+section), []byte(page(cmd, section)), 0o644)
}

func subcommands(cmd *cobra.Command) []*cobra.Command {
	return slices.DeleteFunc(slices.Clone(cmd.Commands()), func(sub *cobra.Command) bool { return !sub.IsAvailableCommand() })
}

func pageName(cmd *cobra.Command) string { return strings.ReplaceAll(cmd.CommandPath(), " ", "-") }

func page(cmd *cobra.Command, section string) string {
	var r roff
	r.request(`TH %s %s "" nbspd "nbspd manual"`, strings.ToUpper(pageName(cmd)), section)
	r.request("nh")
	r.request("ad l")
	r.request("SH NAME")
	r.text(pageName(cmd) + " - " + cmd.Short)
	r.request("SH SYNOPSIS")
	if cmd.Runnable() {
		r.text(cmd.UseLine())
	} else {
		r.text(cmd.CommandPath() + " COMMAND ...")
	}
	if cmd.Long != "" {
		r.request("SH DESCRIPTION")
		r.text(cmd.Long)
	}
	if cmd.HasAvailableSubCommands() {
		r.request("SH COMMANDS")
		for _, sub := range subcommands(cmd) {
			r.item(pageName(sub)+"("+section+")", sub.Short)
		}
	}
	r.request("SH OPTIONS")
	cmd.InitDefaultHelpFlag()
	cmd.InheritedFlags().VisitAll(r.flag)
	cmd.LocalFlags().VisitAll(r.flag)
	if cmd.HasExample() {
		r.request("SH EXAMPLES")
		r.request("nf")
		r.text(cmd.Example)
		r.request("fi")
	}
	r.request("SH SEE ALSO")
	r.text("nbspd(8), nbspslave(8), nbspctl(1), and the manual in /usr/share/doc/nbspd.")
	return r.String()
}

// A roff collects the source of a man page.
type roff struct{ strings.Builder }

var escapes = strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "^", `\(ha`, "~", `\(ti`, "`", `\(ga`)

func (r *roff) request(format string, args ...any) { fmt.Fprintf(r, "."+format+"\n", args...) }

func (r *roff) text(text string) {
	for line := range strings.SplitSeq(escapes.Replace(text), "\n") {
		if strings.HasPrefix(line, ".") {
			line = `\&` + line
		}
		fmt.Fprintln(r, line)
	}
}

func (r *roff) item(term, meaning string) {
	r.request("TP")
	r.request("B")
	r.text(term)
	r.text(meaning)
}

func (r *roff) flag(f *pflag.Flag) {
	value, help := pflag.UnquoteUsage(f)
	term := strings.TrimSpace("--" + f.Name + " " + value)
	if f.Shorthand != "" {
		term = "-" + f.Shorthand + ", " + term
	}
	if !slices.Contains([]string{"", "false", "0", "0s", "[]"}, f.DefValue) {
		help += " (default " + f.DefValue + ")"
	}
	r.item(term, help)
}
