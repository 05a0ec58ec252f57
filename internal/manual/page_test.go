package manual

import (
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

func TestPageKeepsTextAsText(t *testing.T) {
	tail := &cobra.Command{Use: "tail", Short: "Print", Long: "Skips\n.hidden files", Example: `  ctl tail --match 'a=^\d'`, Run: func(*cobra.Command, []string) {}}
	tail.Flags().StringP("from", "f", "now", "`WHERE` to start")
	(&cobra.Command{Use: "ctl"}).AddCommand(tail)

	got := page(tail, "1")
	for _, want := range []string{
		".TH CTL-TAIL 1 ",
		"\n\\&.hidden files\n",
		".TP\n.B\n\\-f, \\-\\-from WHERE\nWHERE to start (default now)\n",
		`\-\-match \(aqa=\(ha\ed\(aq`,
	} {
		if !strings.Contains(got, want) {
			t.Errorf("no %q in:\n%s", want, got)
		}
	}
}
