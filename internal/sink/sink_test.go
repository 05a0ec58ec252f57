package sink

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/hashicorp/go-hclog"
	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	"example.com/nbspd/conf"
	"example.com/nbspd/feed"
	"example.com/nbspd/internal/need"
	"example.com/nbspd/internal/report"
	"example.com/nbspd/spool"
)

func TestMain(m *testing.M) {
	// A sync that a stopping set gave up on may outlast the tests on a busy disk.
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("example.com/nbspd/internal/sink.(*flusher).serve"))
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A site is a spool and its consumers, through any number of starts.
type site struct {
	t        testing.TB
	dir      string
	settings []string
	actions  string // $DIR stands for dir
	spool    *spool.Spool
	set      *Set
	stop     func()
}

func newSite(t testing.TB, actions string, settings ...string) *site {
	s := &site{t: t, dir: t.TempDir(), actions: actions, settings: settings, stop: func() {}}
	t.Cleanup(func() { s.stop() })
	return s
}

func (s *site) path(elem ...string) string { return filepath.Join(s.dir, filepath.Join(elem...)) }

func (s *site) config() *Config {
	settings, err := conf.Load(conf.Nbspd, "", append([]string{"statedir=" + s.dir, "spool_min_free=0", "retry_delay_ms=5"}, s.settings...))
	must(s.t, err)
	settings.ActionFiles = []string{s.write("actions.conf", s.actions)}
	config, err := Load(settings)
	must(s.t, err)
	return config
}

// write saves an executable file in which $DIR stands for the site's folder.
func (s *site) write(name, text string) string {
	must(s.t, os.MkdirAll(filepath.Dir(s.path(name)), 0o755))
	must(s.t, os.WriteFile(s.path(name), []byte(strings.ReplaceAll(text, "$DIR", s.dir)), 0o755))
	return s.path(name)
}

func (s *site) read(name string) string {
	text, _ := os.ReadFile(s.path(name))
	return string(text)
}

func (s *site) start() *site {
	s.stop()
	config := s.config()
	log := hclog.NewNullLogger()
	if _, ok := s.t.(*testing.T); ok {
		log = hclog.New(&hclog.LoggerOptions{Output: s.t.Output()})
	}
	var err error
	s.spool, err = spool.Open(spool.Options{
		Dir: s.dir, Settings: config.settings.Spool, Files: config.settings.Files.Enabled, Origin: "test", Log: log,
	})
	must(s.t, err)
	s.set = New(log, s.spool, config)
	ctx, cancel := context.WithCancel(context.Background())
	var parts errgroup.Group
	parts.Go(func() error { return s.spool.Run(ctx) })
	parts.Go(func() error { return s.set.Run(ctx) })
	s.stop = sync.OnceFunc(func() {
		cancel()
		must(s.t, errors.Join(parts.Wait(), s.spool.Close()))
	})
	return s
}

func (s *site) reload(actions string) {
	s.actions = actions
	s.set.Reconfigure(s.config())
}

func (s *site) add(products ...feed.Product) {
	receipt, err := s.spool.Append(context.Background(), spool.Wait, products)
	must(s.t, err)
	for _, result := range receipt.Results {
		if result.Outcome != feed.Stored {
			s.t.Fatalf("a product was not stored: %v", result.Outcome)
		}
	}
}

// lines adds a product with no heading for each word. Its key is the word, and its body the word as a line.
func (s *site) lines(words ...string) {
	for _, word := range words {
		s.add(feed.New([]byte(word+"\n"), word))
	}
}

func bulletin(n, size int) feed.Product {
	p := feed.New(fmt.Appendf(nil, "FXUS61 KBOX 011200\r\r\nAFDBOX\r\r\n%d%s", n, strings.Repeat(".", size)), "")
	p.Renumber(uint32(n))
	return p
}

func (s *site) waitText(name, want string) {
	s.t.Helper()
	if !need.Within(need.Patience, func() bool { return s.read(name) == want }) {
		s.t.Fatalf("%s has %q, want %q", name, s.read(name), want)
	}
}

func (s *site) waitSink(name, what string, done func(report.Sink) bool) report.Sink {
	s.t.Helper()
	var found report.Sink
	need.Eventually(s.t, name+" to "+what, func() bool {
		return slices.ContainsFunc(s.set.Report(), func(r report.Sink) bool {
			found = r
			return filepath.Base(r.Name) == name && done(r)
		})
	})
	return found
}

func (s *site) waitWritten() {
	newest := s.spool.Newest().Seq
	for written, changed := s.set.Files().writtenThrough(); written < newest; written, changed = s.set.Files().writtenThrough() {
		<-changed
	}
}

// files lists all below a folder of the site, hidden files too.
func (s *site) files(dir string) []string {
	var names []string
	must(s.t, fs.WalkDir(os.DirFS(s.path(dir)), ".", func(name string, d fs.DirEntry, err error) error {
		if err == nil && !d.IsDir() {
			names = append(names, name)
		}
		return nil
	}))
	return names
}

func isFailing(r report.Sink) bool { return r.State == report.Failing }
