package netfilter

import (
	"flag"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"example.com/nbspd/feed"
)

func TestMain(m *testing.M) {
	// The same cases on every run; -rapid.seed=0 draws new ones.
	if err := flag.Set("rapid.seed", "2210"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

// bulletin makes a product of text, with the broadcast's line ends.
func bulletin(text string) *feed.Product {
	p := feed.New([]byte(strings.ReplaceAll(text, "\n", "\r\r\n")), "notes.txt")
	p.Event, p.Origin, p.Time = feed.Add, "dish-1", time.Date(2025, 3, 1, 12, 5, 0, 0, time.UTC)
	return &p
}

var (
	discussion = bulletin("FXUS61 KBOX 011200\nAFDBOX\nArea forecast discussion\n")
	warning    = bulletin("WFUS53 KDMX 282355 CCA\nTORDMX\nBULLETIN - URGENT\n")
	radar      = bulletin("SDUS54 KFWD 011201\nN0BFWS\nURGENT\x00\xff")
	headless   = bulletin("no heading here")
)

func at(addr string, hosts ...string) Client {
	return Client{Addr: netip.MustParseAddr(addr), Hosts: hosts}
}

func passes(m Matcher, p *feed.Product) bool { return m == nil || m(p) }

func writeFile(t testing.TB, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func wantError(t *testing.T, input string, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("%.80q: got error %v, want one with %q", input, err, want)
	}
}
