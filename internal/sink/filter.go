package sink

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"example.com/nbspd/feed"
	"example.com/nbspd/feed/nbs"
	"example.com/nbspd/netfilter"
)

const kindFilter = "filter"

// filterPlans finds the filters that are installed. Their plans have no text,
// because a reload is how Nbsp's sites make filters read their own files again.
func (s *Set) filterPlans(config *Config) []plan {
	settings := config.settings.Filters
	if !settings.Enabled {
		return nil
	}
	named := s.missing
	s.missing = map[string]bool{}
	skip := func(name string, cause error) {
		if !named[name] && !s.missing[name] {
			s.log.Warn("a filter is not run", "filter", name, "cause", cause)
		}
		s.missing[name] = true
	}
	programs, fifos, err := readDevDir(settings.DevDir)
	if err != nil {
		skip(settings.DevDir, err)
	}
	var plans []plan
	for _, name := range slices.Concat(settings.Programs, programs, fifos) {
		p := plan{kind: kindFilter, name: name, matcher: func() netfilter.Matcher { return wholeOnly(config.accept.Matcher()) }}
		_, notFound := exec.LookPath(name)
		switch {
		case slices.ContainsFunc(plans, func(other plan) bool { return other.name == name }):
			continue
		case !config.settings.Files.Enabled:
			skip(name, errors.New("filters read plain files: set spool_files 1"))
			continue
		case slices.Contains(fifos, name):
			p.open = func(e env) (consumer, error) { return s.files.openFifoFilter(e, name) }
		case notFound != nil:
			skip(name, errors.New("it is not installed, or not executable: install it, or switch it off"))
			continue
		default:
			p.open = func(e env) (consumer, error) {
				// Through a shell, as Nbsp does, so that a script needs no #! line.
				words := []string{"/bin/sh", "-c", `exec "$0"`, name}
				return newPipeWorker(e, words, settings.Timeout, "\n", s.files.notices(e, nbs.Notice.AppendLine)), nil
			}
		}
		plans = append(plans, p)
	}
	return plans
}

func readDevDir(dir string) (programs, fifos []string, err error) {
	if dir == "" {
		return nil, nil, nil
	}
	found, err := os.ReadDir(dir)
	for _, file := range found {
		path := filepath.Join(dir, file.Name())
		switch info, err := os.Stat(path); {
		case err != nil:
		case info.Mode()&fs.ModeNamedPipe != 0:
			fifos = append(fifos, path)
		case info.Mode().IsRegular() && info.Mode()&0o100 != 0:
			programs = append(programs, path)
		}
	}
	return programs, fifos, err
}

// notices returns an encoder that waits for a product's file, and formats its notice.
func (f *Files) notices(e env, format func(nbs.Notice, []byte) []byte) encoder {
	return func(ctx context.Context, p *feed.Product) ([]byte, error) {
		path, err := f.Await(ctx, p)
		if errors.Is(err, ErrNoFile) {
			e.health.lost.Add(1)
			e.log.Warn("a filter has missed a product, whose plain file is gone", "product", p.Name)
			return nil, nil
		} else if err != nil {
			return nil, err
		}
		return format(nbs.NewNotice(p, path), nil), nil
	}
}

// A fifoFilter writes NBS2 packets to a fifo, whose reader may come and go.
type fifoFilter struct {
	conduit
	encode encoder
}

func (f *Files) openFifoFilter(e env, path string) (consumer, error) {
	fifo, err := openFifo(path)
	return fifoFilter{fifo, f.notices(e, func(n nbs.Notice, dst []byte) []byte { return n.AppendPacket(dst, f.dir) })}, err
}

func (f fifoFilter) deliver(ctx context.Context, products []feed.Product) (int, error) {
	packet, err := f.encode(ctx, &products[0])
	if err == nil {
		_, err = f.send(ctx, packet, nil, 0)
	}
	if err != nil {
		return 0, err
	}
	return 1, nil
}
