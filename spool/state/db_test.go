package state

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"

	"example.com/nbspd/internal/need"
	"example.com/nbspd/internal/rig"
)

func open(t testing.TB, dir string) (*DB, *Table[string]) {
	t.Helper()
	db, err := Open(dir, hclog.NewNullLogger())
	rig.Must(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return db, NewTable[string](db, "table")
}

func want(t *testing.T, table *Table[string], records map[string]string) {
	t.Helper()
	if got := table.All(); !maps.Equal(got, records) {
		t.Errorf("got %q, want %q", got, records)
	}
}

// crashed returns a copy of a database that was never closed, and holds one record.
func crashed(t testing.TB, parent string) string {
	source, dir := t.TempDir(), filepath.Join(parent, "state")
	db, table := open(t, source)
	table.Put("key", "value")
	rig.Must(t, db.Flush())
	rig.Must(t, os.CopyFS(dir, os.DirFS(source)))
	return dir
}

func TestRecordsSurviveARestart(t *testing.T) {
	dir := t.TempDir()
	db, table := open(t, dir)
	table.Put("kept", "old")
	table.Put("deleted", "old")
	NewTable[string](db, "tab").Put("le/other", "not ours")
	rig.Must(t, db.Flush())
	table.Put("kept", "new")
	table.Delete("deleted")
	rig.Must(t, db.Close())
	_, table = open(t, dir)
	want(t, table, map[string]string{"kept": "new"})
}

func TestRewritesTakeBoundedRoom(t *testing.T) {
	dir := t.TempDir()
	db, table := open(t, dir)
	for round := range 100 {
		for key := range 200 {
			table.Put(fmt.Sprint(key), fmt.Sprint(round, strings.Repeat("x", 1000)))
		}
		rig.Must(t, db.Flush())
	}
	if used := rig.Allocated(t, dir); used > 10e6 {
		t.Errorf("200 kB of records take %d bytes after 20 MB of changes", used)
	}
}

func TestMemoryAndDiskInTurn(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "state")
	db := Memory(dir)
	table := NewTable[string](db, "table")
	for _, key := range []string{"first", "second"} {
		rig.Must(t, db.StayInMemory())
		table.Put(key, "value")
		rig.Must(t, db.Flush())
		if _, err := os.Stat(dir); err == nil {
			t.Fatal("the disk is in use")
		}
		db.Keep()
		rig.Must(t, db.Flush())
	}
	rig.Must(t, db.Close())
	_, table = open(t, dir)
	want(t, table, map[string]string{"first": "value", "second": "value"})
}

func TestANewerVersionIsRefusedAndKept(t *testing.T) {
	dir := t.TempDir()
	db, _ := open(t, dir)
	db.set(versionKey, "2")
	rig.Must(t, db.Close())
	for range 2 {
		if _, err := Open(dir, hclog.NewNullLogger()); !errors.Is(err, errVersion) {
			t.Errorf("got %v", err)
		}
	}
}

func TestCrashOnAFullDiskLosesNoRecord(t *testing.T) {
	need.Root(t)
	need.Program(t, "mkfs.ext4")
	disk := rig.NewDisk(t, 32<<20, 256)
	dir := crashed(t, disk.Dir)
	disk.Fill(0)
	db, table := open(t, dir)
	table.Put("later", "value")
	if err := db.Flush(); !errors.Is(err, errNoRoom) {
		t.Errorf("flush: %v", err)
	}
	disk.Release()
	rig.Must(t, db.Close())
	_, table = open(t, dir)
	want(t, table, map[string]string{"key": "value", "later": "value"})
}

// Whatever happens to a file, the database opens with the true record or none, and works.
func FuzzDamagedFile(f *testing.F) {
	original := crashed(f, f.TempDir())
	files, err := os.ReadDir(original)
	rig.Must(f, err)
	for i := range files {
		f.Add(uint8(i), uint8(24), []byte{0xff, 0xff, 0xff, 0x7f}, i%2 == 0)
	}
	f.Fuzz(func(t *testing.T, file, at uint8, patch []byte, cut bool) {
		dir := t.TempDir()
		rig.Must(t, os.CopyFS(dir, os.DirFS(original)))
		rig.Damage(t, filepath.Join(dir, files[int(file)%len(files)].Name()), func(b []byte) []byte {
			from := min(int(at), len(b))
			if n := copy(b[from:], patch); cut {
				return b[:from+n]
			}
			return b
		})
		db, table := open(t, dir)
		records := table.All()
		if len(records) > 0 {
			want(t, table, map[string]string{"key": "value"})
		}
		records["later"] = "value"
		table.Put("later", "value")
		rig.Must(t, db.Close())
		_, table = open(t, dir)
		want(t, table, records)
	})
}
