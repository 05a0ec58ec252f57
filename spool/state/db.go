// Package state keeps a node's small records, such as client queues and
// cursors, in Badger. They are served from memory and written in batches.
// Losing them never loses a product.
package state

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime/debug"
	"sync"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/options"
	"github.com/hashicorp/go-hclog"

	"example.com/nbspd/spool/disk"
)

const (
	versionKey = "version"
	version    = "1"

	// Badger writes through mapped files, where a full disk is a fatal signal
	// and not an error. So it is only used while the disk has this much room,
	// and a file of the same size is kept, to be given up when it has not.
	room        = 8 << 20
	reserveName = "reserve"
)

var (
	errNoRoom  = errors.New("the disk is full")
	errVersion = errors.New("it was written by a newer release; upgrade, or remove the folder")
)

// A DB is the set of all tables.
type DB struct {
	dir string
	log hclog.Logger

	mu      sync.Mutex
	keep    bool // whether changes go to the disk
	records map[string]string
	changes map[string]string // an empty value is a deletion

	flushing sync.Mutex
	badger   *badger.DB // nil until the disk has room
}

// Memory returns an empty DB that leaves dir alone until Keep is called.
func Memory(dir string, log hclog.Logger) *DB {
	return &DB{dir: dir, log: log, records: map[string]string{}, changes: map[string]string{}}
}

// Keep makes the records last across restarts from now on.
func (db *DB) Keep() {
	db.mu.Lock()
	defer db.mu.Unlock()
	if !db.keep {
		db.keep, db.records[versionKey] = true, version
		db.changes = maps.Clone(db.records)
	}
}

// Open loads the records in dir. A database that cannot be read is replaced
// by an empty one.
func Open(dir string, log hclog.Logger) (*DB, error) {
	db := Memory(dir, log)
	if db.checkRoom() != nil {
		_ = os.Remove(filepath.Join(dir, reserveName)) // a new node has none
	}
	err := db.load(false)
	if errors.Is(err, errNoRoom) {
		err = db.load(true)
	}
	switch {
	case errors.Is(err, errVersion), errors.Is(err, os.ErrPermission):
		return nil, fmt.Errorf("open %s: %w", dir, err)
	case err != nil:
		log.Warn("the state database is unreadable and starts afresh; products may be repeated, none is lost", "dir", dir, "cause", err)
		clear(db.records)
		if err := os.RemoveAll(dir); err != nil {
			return nil, err
		}
	}
	db.Keep()
	return db, nil
}

func (db *DB) checkRoom() error {
	space, err := disk.Measure(filepath.Dir(db.dir))
	if err == nil && (space.Free < room || space.NoInodes) {
		return errNoRoom
	}
	return err
}

func (db *DB) open(readOnly bool) (*badger.DB, error) {
	return badger.Open(badger.DefaultOptions(db.dir).
		WithReadOnly(readOnly).WithLogger(nil).WithMetricsEnabled(false).WithDetectConflicts(false).
		WithSyncWrites(true).WithChecksumVerificationMode(options.OnTableAndBlockRead).
		WithMemTableSize(1 << 20).WithNumMemtables(2).WithValueThreshold(64 << 10).WithValueLogFileSize(1 << 20).
		WithCompression(options.None).WithBlockCacheSize(0).WithNumCompactors(2).
		WithNumLevelZeroTables(2).WithCompactL0OnClose(false))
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

func (db *DB) load(readOnly bool) error {
	if !readOnly {
		// The reserve has just been given up, or was never needed.
		if space, err := disk.Measure(filepath.Dir(db.dir)); err == nil && (space.Free < room/2 || space.NoInodes) {
			return errNoRoom
		}
	}
	return guard(func() error {
		b, err := db.open(readOnly)
		if err != nil {
			return err
		}
		if err = b.View(db.readAll); err != nil || readOnly {
			return errors.Join(err, b.Close())
		}
		db.badger = b
		return nil
	})
}

func (db *DB) readAll(txn *badger.Txn) error {
	// Without prefetching, all reading happens in this goroutine, under guard.
	it := txn.NewIterator(badger.IteratorOptions{})
	defer it.Close()
	for it.Rewind(); it.Valid(); it.Next() {
		value, err := it.Item().ValueCopy(nil)
		if err != nil {
			return err
		}
		db.records[string(it.Item().Key())] = string(value)
	}
	if v, ok := db.records[versionKey]; ok && v != version {
		return errVersion
	}
	return nil
}

func (db *DB) set(key, value string) {
	db.mu.Lock()
	defer db.mu.Unlock()
	if db.records[key] == value {
		return
	}
	if db.records[key] = value; value == "" {
		delete(db.records, key)
	}
	if db.keep {
		db.changes[key] = value
	}
}

// Flush makes all changes durable. After an error they are kept for the next call.
func (db *DB) Flush() error {
	db.flushing.Lock()
	defer db.flushing.Unlock()
	db.mu.Lock()
	changes := db.changes
	if len(changes) > 0 {
		db.changes = map[string]string{}
	} else {
		changes = nil
	}
	db.mu.Unlock()
	if changes == nil {
		return nil
	}
	err := guard(func() error { return db.write(changes) })
	if err == nil {
		return nil
	}
	db.mu.Lock()
	defer db.mu.Unlock()
	for key := range changes {
		db.changes[key] = db.records[key]
	}
	return fmt.Errorf("write %s: %w", db.dir, err)
}

func (db *DB) write(changes map[string]string) (err error) {
	if err := db.checkRoom(); err != nil {
		return err
	}
	if db.badger == nil {
		if db.badger, err = db.open(false); err != nil {
			return err
		}
	}
	db.reserve()
	batch := db.badger.NewWriteBatch()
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

// reserve gives Badger's sparse log its blocks, so that a disk that fills up
// just after the check cannot fault a write, and restores the reserve.
func (db *DB) reserve() {
	logs, _ := filepath.Glob(filepath.Join(db.dir, "*.mem"))
	for _, path := range logs {
		_ = disk.Allocate(path, 0) // checkRoom remains as the guard
	}
	if space, err := disk.Measure(db.dir); err == nil && space.Free > 3*room {
		_ = disk.Allocate(filepath.Join(db.dir, reserveName), room)
	}
}

// Close writes what has changed and closes the database.
func (db *DB) Close() error {
	err := db.Flush()
	if db.badger == nil {
		return err
	}
	// Closing writes a table. Without room for it, Badger's log serves as after a crash.
	if db.checkRoom() != nil {
		return err
	}
	return errors.Join(err, guard(db.badger.Close))
}
