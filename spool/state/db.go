// Package state keeps a node's small records, such as client queues and
// cursors, in Badger. They are served from memory and written in batches.
// Losing them never loses a product.
package state

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"sync"

	"github.com/hashicorp/go-hclog"
)

const (
	versionKey = "version"
	version    = "1"
)

var errVersion = errors.New("it was written by a newer release; upgrade, or remove the folder")

// A DB is the set of all tables.
type DB struct {
	mu      sync.Mutex
	keep    bool // whether changes go to the disk
	records map[string]string
	changes map[string]string // an empty value is a deletion

	flushing sync.Mutex
	store    store
}

// Memory returns an empty DB that leaves dir alone until Keep is called.
func Memory(dir string) *DB {
	return &DB{store: store{dir: dir}, records: map[string]string{}, changes: map[string]string{}}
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

// StayInMemory undoes Keep, and removes the database from the disk.
func (db *DB) StayInMemory() error {
	db.flushing.Lock()
	defer db.flushing.Unlock()
	db.mu.Lock()
	kept := db.keep
	db.keep, db.changes = false, map[string]string{}
	db.mu.Unlock()
	if !kept {
		return nil
	}
	return errors.Join(db.store.close(), os.RemoveAll(db.store.dir))
}

// Open loads the records in dir. A database that cannot be read is replaced
// by an empty one.
func Open(dir string, log hclog.Logger) (*DB, error) {
	db := Memory(dir)
	err := db.store.load(db.records)
	if v, ok := db.records[versionKey]; err == nil && ok && v != version {
		err = errors.Join(errVersion, db.store.close())
	}
	switch {
	case errors.Is(err, errVersion), errors.Is(err, os.ErrPermission):
		return nil, fmt.Errorf("open %s: %w", dir, err)
	case err != nil:
		log.Warn("the state database is unreadable and starts afresh; consumers may repeat products, and NBS clients lose their queues", "dir", dir, "cause", err)
		clear(db.records)
		if err := os.RemoveAll(dir); err != nil {
			return nil, err
		}
	}
	db.Keep()
	return db, nil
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
	err := db.store.write(changes)
	if err == nil {
		return nil
	}
	db.mu.Lock()
	defer db.mu.Unlock()
	for key := range changes {
		db.changes[key] = db.records[key]
	}
	return fmt.Errorf("write %s: %w", db.store.dir, err)
}

// Close writes what has changed and closes the database.
func (db *DB) Close() error { return errors.Join(db.Flush(), db.store.close()) }
