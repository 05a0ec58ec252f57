package state

import (
	"encoding/json"
	"strings"
)

// A Table is a named set of small records of one type, kept as JSON.
// Its methods never wait for the disk.
type Table[T any] struct {
	db     *DB
	prefix string
}

// NewTable returns the table of that name in db.
func NewTable[T any](db *DB, name string) *Table[T] { return &Table[T]{db, name + "/"} }

// Get returns the record under key.
func (t *Table[T]) Get(key string) (record T, ok bool) {
	t.db.mu.Lock()
	defer t.db.mu.Unlock()
	value, ok := t.db.records[t.prefix+key]
	return record, ok && json.Unmarshal([]byte(value), &record) == nil
}

// All returns every record.
func (t *Table[T]) All() map[string]T {
	t.db.mu.Lock()
	defer t.db.mu.Unlock()
	all := map[string]T{}
	for name, value := range t.db.records {
		var record T
		if key, ok := strings.CutPrefix(name, t.prefix); ok && json.Unmarshal([]byte(value), &record) == nil {
			all[key] = record
		}
	}
	return all
}

// Put sets the record under key. One that is unchanged costs no write.
func (t *Table[T]) Put(key string, record T) {
	value, err := json.Marshal(record)
	if err != nil {
		panic(err) // only a type that JSON cannot hold, which any test shows
	}
	t.db.set(t.prefix+key, string(value))
}

// Delete removes the record under key.
func (t *Table[T]) Delete(key string) { t.db.set(t.prefix+key, "") }
