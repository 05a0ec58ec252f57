package status

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"example.com/nbspd/internal/need"
	"example.com/nbspd/internal/report"
)

const alertRules = "../../scripts/packaging/alerts.yml"

func scrape(t *testing.T, n report.Node) string {
	t.Helper()
	return get(t, watch(&n), "/metrics", http.StatusOK)
}

func promtool(t *testing.T, input string, args ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), need.Program(t, "promtool"), args...)
	cmd.Stdin = strings.NewReader(input)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("promtool %v: %v\n%s", args, err, out)
	}
}

func TestPromtool(t *testing.T) {
	promtool(t, scrape(t, wellNode()), "check", "metrics")
	promtool(t, "", "check", "rules", alertRules)
	promtool(t, "", "test", "rules", "testdata/alerts_test.yml")
}

func TestEveryMetricNamedElsewhereExists(t *testing.T) {
	metrics := scrape(t, wellNode())
	for _, file := range []string{alertRules, "../../docs/monitoring.md", "../../docs/troubleshooting.md"} {
		text, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		for _, name := range regexp.MustCompile(`\bnbspd_\w+`).FindAllString(string(text), -1) {
			if !strings.Contains(metrics, "# TYPE "+name+" ") {
				t.Errorf("%s names %s, which /metrics lacks", file, name)
			}
		}
	}
}

func TestPeersCannotAddSeries(t *testing.T) {
	series := func(strangers int) int {
		n := wellNode()
		n.Sinks[0].Name = "a \"b\"\n\xff"
		for i := range strangers {
			name := fmt.Sprint("stranger", i)
			n.Server.Clients = append(n.Server.Clients, report.Client{Name: name, Address: name, State: report.Connected})
			n.Masters = append(n.Masters, report.Peer{Name: name, Address: name, Discovered: true, State: report.Connected})
		}
		return strings.Count(scrape(t, n), "\nnbspd_")
	}
	if few, many := series(1), series(1000); few != many || few == 0 {
		t.Errorf("%d series with one stranger, %d with 1,000", few, many)
	}
}
