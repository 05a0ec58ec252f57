package state

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"syscall"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/options"

	"example.com/nbspd/spool/disk"
)

// Badger writes through mapped files, where a full or failed disk is a fatal
// signal and not an error. So it is only used while the disk has this much room.
const (
	roomBytes = 8 << 20
	roomFiles = 16
)

// levelZeroTables is how many tables may wait for a compaction. That is done
// after a write, as Badger's own compactors wake 40 times a second even when idle.
const levelZeroTables = 2

var errNoRoom = errors.New("the disk is full")

// A store is a Badger database that is kept away from a disk in trouble.
type store struct {
	dir    string
	badger *badger.DB // nil until the disk has room
	failed bool       // the last write did
}

func (s *store) checkRoom() error {
	if err := os.MkdirAll(s.dir, 0o750); errors.Is(err, syscall.ENOSPC) {
		return errNoRoom
	} else if err != nil {
		return err
	}
	space, err := disk.Measure(s.dir)
	if err == nil && (space.Free < roomBytes || space.RoomForFiles(roomFiles) < 0) {
		return errNoRoom
	}
	return err
}

// prepare gives Badger's sparse log its blocks, so that a disk that fills up
// just after the check cannot fault a write. A disk that has failed fails this.
func (s *store) prepare() error {
	files, err := os.ReadDir(s.dir)
	for _, file := range files {
		if filepath.Ext(file.Name()) != ".mem" {
			continue
		}
		// Badger may just have finished with the log.
		if e := disk.Allocate(filepath.Join(s.dir, file.Name())); !errors.Is(e, errors.ErrUnsupported) && !errors.Is(e, os.ErrNotExist) {
			err = errors.Join(err, e)
		}
	}
	return err
}

func (s *store) open() (err error) {
	if err := s.checkRoom(); err != nil || s.badger != nil {
		return err
	}
	s.badger, err = badger.Open(badger.DefaultOptions(s.dir).
		WithLogger(nil).WithMetricsEnabled(false).WithDetectConflicts(false).
		WithSyncWrites(true).WithChecksumVerificationMode(options.OnTableAndBlockRead).
		WithMemTableSize(1 << 20).WithNumMemtables(2).WithValueThreshold(64 << 10).WithValueLogFileSize(1 << 20).
		WithCompression(options.None).WithBlockCacheSize(0).WithNumCompactors(0).
		WithNumLevelZeroTables(levelZeroTables).WithNumLevelZeroTablesStall(1 << 20).WithCompactL0OnClose(false))
	return err
}

// guard turns a fault in a mapped file, or a panic over a damaged one, into an error.
func guard(work func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
	}()
	return work()
}

// load adds all that is stored to records.
func (s *store) load(records map[string]string) error {
	err := s.read(records)
	// Badger cannot recover from a crash without writing, so on a full disk a copy is read.
	for _, elsewhere := range []string{os.TempDir(), "/dev/shm"} {
		if errors.Is(err, errNoRoom) && s.readCopy(elsewhere, records) == nil {
			return nil
		}
	}
	return err
}

func (s *store) read(records map[string]string) error {
	err := guard(func() error {
		if err := s.open(); err != nil {
			return err
		}
		return s.badger.View(func(txn *badger.Txn) error { return readAll(txn, records) })
	})
	if err != nil {
		_ = s.close() // the first error says more
	}
	return err
}

func (s *store) readCopy(parent string, records map[string]string) error {
	dir, err := os.MkdirTemp(parent, "nbspd-state")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if err := os.CopyFS(dir, os.DirFS(s.dir)); err != nil {
		return err
	}
	duplicate := store{dir: dir}
	return errors.Join(duplicate.read(records), duplicate.close())
}

func readAll(txn *badger.Txn, records map[string]string) error {
	// Without prefetching, all reading happens in this goroutine, under guard.
	it := txn.NewIterator(badger.IteratorOptions{})
	defer it.Close()
	for it.Rewind(); it.Valid(); it.Next() {
		value, err := it.Item().ValueCopy(nil)
		if err != nil {
			return err
		}
		records[string(it.Item().Key())] = string(value)
	}
	return nil
}

// write stores changes durably. An empty value is a deletion.
func (s *store) write(changes map[string]string) error {
	err := guard(func() error {
		if err := s.open(); err != nil {
			return err
		}
		if err := s.prepare(); err != nil {
			return err
		}
		if err := writeAll(s.badger.NewWriteBatch(), changes); err != nil || s.badger.Levels()[0].NumTables <= levelZeroTables {
			return err
		}
		return s.badger.Flatten(1)
	})
	s.failed = err != nil
	return err
}

func writeAll(batch *badger.WriteBatch, changes map[string]string) (err error) {
	defer batch.Cancel()
	for key, value := range changes {
		if value == "" {
			err = batch.Delete([]byte(key))
		} else {
			err = batch.Set([]byte(key), []byte(value))
		}
		if err != nil {
			return err
		}
	}
	return batch.Flush()
}

// close writes a table, which Badger would try for ever on a disk that does not
// take it. There it is left open, and its log serves as after a crash.
func (s *store) close() error {
	b := s.badger
	s.badger = nil
	if b == nil || s.failed || s.checkRoom() != nil || s.prepare() != nil {
		return nil
	}
	return guard(b.Close)
}
