package sink

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"example.com/nbspd/feed"
	"example.com/nbspd/internal/need"
)

// stored returns the whole products in the spool, without their bodies.
func (s *site) stored() []feed.Product {
	reader := s.spool.NewReader(s.spool.Oldest(), wholeOnly(nil))
	defer reader.Close()
	var products []feed.Product
	for at := s.spool.Oldest(); at.Seq < s.spool.Newest().Seq; {
		batch, err := reader.Read()
		must(s.t, err)
		products, at = append(products, batch.Products...), batch.Next
	}
	return products
}

func TestFilesAreWholeProductsOnly(t *testing.T) {
	t.Parallel()
	s := newSite(t, "", "productmode=0600", "subdirmode=0700").start()
	p := bulletin(7, 10)
	s.add(p, feed.New(nil, "../empty"),
		feed.Product{Key: p.Key, Event: feed.PartialUpdate, Tag: "append", ID: feed.ID{1}, Size: 1, Body: []byte("x")},
		feed.Product{Key: p.Key, Event: feed.Remove, ID: feed.ID{2}})
	s.waitWritten()
	if got, want := s.files("spool"), []string{p.Path(), "other/2__._empty"}; !slices.Equal(got, want) {
		t.Fatalf("got %q, want %q", got, want)
	}
	s.waitText("spool/"+p.Path(), string(p.Body))
	for name, want := range map[string]fs.FileMode{"kbox": 0o700, p.Path(): 0o600} {
		if info, err := os.Stat(s.path("spool", name)); err != nil || info.Mode().Perm() != want {
			t.Errorf("%s: got %v and %v, want %v", name, info.Mode(), err, want)
		}
	}
}

func TestProductsWithOneNameKeepTheirOwnFiles(t *testing.T) {
	t.Parallel()
	t.Run("small", func(t *testing.T) { testOneName(t, 5) })
	t.Run("streamed", func(t *testing.T) { testOneName(t, 2*streamSize) })
}

func testOneName(t *testing.T, size int) {
	s := newSite(t, "").start()
	products := []feed.Product{bulletin(1, size), bulletin(2, size), bulletin(3, size)}
	for i := range products {
		products[i].Renumber(9)
	}
	s.add(products...)
	check := func() {
		for i, p := range s.stored() {
			path, err := s.set.Files().Await(t.Context(), &p)
			must(t, err)
			if got, _ := os.ReadFile(path); string(got) != string(products[i].Body) {
				t.Errorf("%s has %.60q, want %.60q", path, got, products[i].Body)
			}
		}
		if got := s.files("spool"); len(got) != len(products) {
			t.Errorf("got the files %q", got)
		}
	}
	check()

	// Without its cursor the writer goes over everything again, and mends a torn file.
	s.stop()
	must(t, os.RemoveAll(s.path("db")))
	must(t, os.Truncate(s.path("spool", products[0].Path()), 0))
	s.start()
	check()
}

func TestTornFileIsMendedWhenItsProductComesAgain(t *testing.T) {
	t.Parallel()
	p := bulletin(1, 2*streamSize)
	holed := bytes.Clone(p.Body)
	clear(holed[4096:8192])
	for name, torn := range map[string][]byte{"cut short": p.Body[:3], "with a hole": holed} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, "")
			path := s.path("spool", p.Path())
			must(t, os.MkdirAll(filepath.Dir(path), 0o755))
			must(t, os.WriteFile(path, torn, 0o644))
			s.start().add(p)
			s.waitWritten()
			if got, _ := os.ReadFile(path); !bytes.Equal(got, p.Body) || len(s.files("spool")) != 1 {
				t.Errorf("%s has %d bytes, among %q", path, len(got), s.files("spool"))
			}
		})
	}
}

func TestFilesLeaveWithTheirProducts(t *testing.T) {
	t.Parallel()
	s := newSite(t, "", "spool_max_size=4MB")
	s.write("spool/kbox/not-ours", "")
	s.start()
	for n := range 400 {
		s.add(bulletin(n, 30_000))
	}
	s.waitWritten()
	need.Eventually(t, "the files to match the spool", func() bool {
		want := []string{"kbox/not-ours"}
		for _, p := range s.stored() {
			want = append(want, p.Path())
		}
		slices.Sort(want)
		return len(want) < 200 && slices.Equal(s.files("spool"), want)
	})
	first := bulletin(0, 30_000)
	if _, err := s.set.Files().Await(t.Context(), &first); !errors.Is(err, ErrNoFile) {
		t.Errorf("for an evicted product, got %v", err)
	}
	if lost := s.set.Report()[0].Lost; lost != 0 {
		t.Errorf("a source that can wait cost %d files", lost)
	}
}

func TestFilesOfAMemorySpoolDoNotPileUp(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"2", "3"} {
		s := newSite(t, "", "feature(spooltype)="+kind, "spool_files=1", "spool_memory_size=4MB")
		for run := range 8 {
			s.start()
			for n := range 10 {
				s.add(bulletin(run*10+n, 100_000))
			}
			s.waitWritten()
			if got := s.files("spool"); run == 1 && len(got) != 20 {
				t.Errorf("type %s: %d files are left while there is room for 20", kind, len(got))
			}
		}
		need.Eventually(t, "the oldest files to go", func() bool { return len(s.files("spool")) <= 42 })
	}
}

func TestAProductFetchedAgainKeepsItsFile(t *testing.T) {
	t.Parallel()
	s := newSite(t, "", "feature(spooltype)=2", "spool_files=1", "spooldb_slots=2")
	a, b, c := bulletin(1, 1), bulletin(2, 1), bulletin(3, 1)
	s.start().add(a, b)
	s.waitWritten()
	s.start().add(a, c)
	need.Eventually(t, "only the files of this run", func() bool {
		return slices.Equal(s.files("spool"), []string{a.Path(), c.Path()})
	})
}

func TestSlotsBoundTheFiles(t *testing.T) {
	t.Parallel()
	s := newSite(t, "", "spooldb_slots=3").start()
	s.lines("a", "b", "c", "d", "e")
	need.Eventually(t, "three files", func() bool {
		return slices.Equal(s.files("spool"), []string{"other/3_c", "other/4_d", "other/5_e"})
	})
}

func TestBothWaysToCreateRefuseToOverwrite(t *testing.T) {
	d := newDisk("test", 0o644, 0o755)
	for _, create := range []func(string, content) error{d.create, d.createNamed} {
		path := filepath.Join(t.TempDir(), "a")
		must(t, create(path, inMemory("first")))
		err := create(path, inMemory("second"))
		got, _ := os.ReadFile(path)
		all, _ := os.ReadDir(filepath.Dir(path))
		if !errors.Is(err, fs.ErrExist) || string(got) != "first" || len(all) != 1 {
			t.Errorf("got %v, %q and the files %v", err, got, all)
		}
	}
}

func TestABacklogOfMixedSizesGetsWholeFilesExceptWhereItIsDamaged(t *testing.T) {
	t.Parallel()
	const count, damaged = 5 * draftsAtOnce, 100
	s := newSite(t, "", "spool_files=0").start()
	var products []feed.Product
	for n := range count {
		size := n
		if n%50 < 2 {
			size = streamSize + 1000*n
		}
		products = append(products, bulletin(n, size))
	}
	s.add(products...)
	s.stop()
	segment := s.files("log")[1] // after its index
	log := []byte(s.read("log/" + segment))
	log[bytes.Index(log, products[damaged].Body)+streamSize] ^= 1
	must(t, os.WriteFile(s.path("log", segment), log, 0o644))

	s.settings = nil
	s.start().waitWritten()
	for n, p := range products {
		if got, err := os.ReadFile(s.path("spool", p.Path())); n == damaged && err == nil || n != damaged && !bytes.Equal(got, p.Body) {
			t.Errorf("product %d has a file of %d bytes: %v", n, len(got), err)
		}
	}
	if r := s.set.Report()[0]; r.Done != count-1 || r.Lost != 1 {
		t.Errorf("got %+v", r)
	}
}
