package seen

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"
	"time"

	"example.com/nbspd/feed"
)

var noon = time.Date(2026, 6, 1, 12, 0, 0, 0, time.UTC)

func idOf(seq uint64) (id feed.ID) {
	le.PutUint64(id[:], seq)
	return id
}

func add(s *Set, first, last uint64) {
	for seq := first; seq <= last; seq++ {
		s.Add(idOf(seq), seq, noon)
	}
}

func open(t testing.TB, dir string) (*Set, []string) {
	s, damaged := Open(dir)
	t.Cleanup(s.Close)
	return s, damaged
}

func flush(t testing.TB, s *Set, durable uint64, now time.Time) int {
	t.Helper()
	forgotten, err := s.Flush(durable, now)
	if err != nil {
		t.Fatal(err)
	}
	return forgotten
}

// wantKnown requires that, of a sample of the products up to all, just first to last are known.
func wantKnown(t *testing.T, s *Set, first, last, all uint64) {
	t.Helper()
	seqs := []uint64{first - 1, first, last, last + 1}
	for seq := uint64(1); seq <= all; seq += all/1000 + 1 {
		seqs = append(seqs, seq)
	}
	for _, seq := range seqs {
		if found, known := s.Find(idOf(seq), noon); known != (first <= seq && seq <= last) || known && found != seq {
			t.Fatalf("product %d: known %v as %d; want just %d to %d", seq, known, found, first, last)
		}
	}
}

func TestOnlyDurableIdentitiesSurviveARestart(t *testing.T) {
	const all = generationSize + 100
	dir := t.TempDir()
	s, _ := open(t, dir)
	add(s, 1, 100)
	flush(t, s, 100, noon)
	add(s, 101, all)
	flush(t, s, generationSize-1, noon) // a full generation waits for its last product
	early, _ := open(t, dir)
	wantKnown(t, early, 1, 100, all)
	flush(t, s, all-50, noon)
	wantKnown(t, s, 1, all, all)
	reopened, damaged := open(t, dir)
	if wantKnown(t, reopened, 1, all-50, all); reopened.Through() != all-50 || damaged != nil {
		t.Errorf("through %d, damaged %q", reopened.Through(), damaged)
	}
}

func TestIdentitiesLastADay(t *testing.T) {
	dir := t.TempDir()
	s, _ := open(t, dir)
	add(s, 1, generationSize)
	flush(t, s, generationSize, noon)
	for age, want := range map[time.Duration]bool{Age: true, Age + time.Second: false} {
		if _, known := s.Find(idOf(1), noon.Add(age)); known != want {
			t.Errorf("known after %v: %v", age, known)
		}
	}
	forgotten := flush(t, s, generationSize, noon.Add(Age+time.Second))
	if files, _ := os.ReadDir(dir); len(files) > 0 || forgotten > 0 {
		t.Errorf("%v are left, and %d count as forgotten early", files, forgotten)
	}
}

func TestForgetLetsAProductInAgain(t *testing.T) {
	s, _ := open(t, t.TempDir())
	add(s, 1, generationSize+10)
	s.Forget(generationSize - 10)
	wantKnown(t, s, 1, generationSize-11, generationSize+10)
	s.Add(idOf(generationSize), 1e6, noon)
	if seq, known := s.Find(idOf(generationSize), noon); !known || seq != 1e6 {
		t.Errorf("the second copy: known %v as %d", known, seq)
	}
}

func TestMemoryIsBoundedAndWritesNothingUntilKept(t *testing.T) {
	const all = 2*generationSize + 10
	dir := filepath.Join(t.TempDir(), "seen")
	s := Memory(dir, 2*tableSize)
	defer s.Close()
	add(s, 1, all)
	if !s.Backlog() || flush(t, s, all, noon) != generationSize || s.Backlog() {
		t.Error("one generation should have been dropped")
	}
	wantKnown(t, s, generationSize+1, all, all)
	if _, err := os.Stat(dir); err == nil {
		t.Error("the disk was written to")
	}
	s.Keep()
	flush(t, s, all, noon)
	reopened, _ := open(t, dir)
	wantKnown(t, reopened, generationSize+1, all, all)
}

// saved returns the one file that holds the first count identities.
func saved(f *testing.F, count uint64) (name string, content []byte) {
	dir := f.TempDir()
	s, _ := open(f, dir)
	add(s, 1, count)
	flush(f, s, count, noon)
	files, err := os.ReadDir(dir)
	if err == nil {
		content, err = os.ReadFile(filepath.Join(dir, files[0].Name()))
	}
	if err != nil {
		f.Fatal(err)
	}
	return files[0].Name(), content
}

// survives requires that a set opens on any file, invents no identity, and goes on working.
func survives(t *testing.T, name string, content []byte) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, name), content, 0o600); err != nil {
		t.Fatal(err)
	}
	const fresh = 1 << 40
	s, _ := open(t, dir)
	if _, known := s.Find(idOf(fresh), noon); known {
		t.Error("a new product counts as a repeat")
	}
	add(s, fresh, fresh)
	flush(t, s, fresh, noon)
	reopened, damaged := open(t, dir)
	if _, known := reopened.Find(idOf(fresh), noon); !known || damaged != nil {
		t.Errorf("after a second start: known %v, damaged %q", known, damaged)
	}
}

func FuzzJournal(f *testing.F) {
	name, journal := saved(f, 3)
	f.Add(journal)
	f.Add(journal[:len(journal)-5])
	f.Add([]byte("junk"))
	f.Fuzz(func(t *testing.T, content []byte) { survives(t, name, content) })
}

func FuzzGeneration(f *testing.F) {
	name, table := saved(f, generationSize)
	f.Add(uint32(9), []byte{1}, false)
	f.Add(uint32(tableStart), bytes.Repeat([]byte{0xff}, 1000), true)
	f.Fuzz(func(t *testing.T, at uint32, patch []byte, cut bool) {
		content, from := bytes.Clone(table), int(at)%len(table)
		if n := copy(content[from:], patch); cut {
			content = content[:from+n]
		}
		survives(t, name, content)
	})
}
