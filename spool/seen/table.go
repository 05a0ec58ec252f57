package seen

import (
	"encoding/binary"

	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"

	"example.com/nbspd/feed"
)

var le = binary.LittleEndian

// A key is 96 well-mixed bits of an identity. Publishers choose identities,
// and may count them up, so they are hashed again.
type key struct {
	low  uint64
	high uint32
}

func keyOf(id feed.ID) key {
	sum := xxh3.Hash128(id[:])
	return key{sum.Lo, uint32(sum.Hi)}
}

// An entry is a key, a time in Unix seconds and a sequence number, the same
// in memory and on disk. Sequence numbers start at 1, so a free slot is zero.
type entry [entrySize]byte

const entrySize = 24

func newEntry(k key, seq uint64, time uint32) (e entry) {
	le.PutUint64(e[0:], k.low)
	le.PutUint32(e[8:], k.high)
	le.PutUint32(e[12:], time)
	le.PutUint64(e[16:], seq)
	return e
}

func (e *entry) key() key     { return key{le.Uint64(e[0:]), le.Uint32(e[8:])} }
func (e *entry) time() uint32 { return le.Uint32(e[12:]) }
func (e *entry) seq() uint64  { return le.Uint64(e[16:]) }

const (
	slots          = 1 << 18
	tableSize      = slots * entrySize
	generationSize = slots * 3 / 4
)

// A table is a hash table with linear probing. Nil is empty.
type table []byte

// newTable maps a table outside Go's heap, where the collector would double its cost.
func newTable() table {
	t, err := unix.Mmap(-1, 0, tableSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		panic(err) // out of memory, which make does not survive either
	}
	clear(t) // a page that is first read and then written would fault twice
	return t
}

func (t *table) free() {
	if *t != nil {
		_ = unix.Munmap(*t) // fails only for what newTable did not make
		*t = nil
	}
}

// entries yields the slots that are in use.
func (t table) entries(yield func(*entry) bool) {
	for i := range uint64(len(t) / entrySize) {
		if e := t.slot(i); e.seq() != 0 && !yield(e) {
			return
		}
	}
}

func (t table) slot(i uint64) *entry { return (*entry)(t[i%slots*entrySize:]) }

// probe returns the slot that has k or, failing that, the one where k belongs.
func (t table) probe(k key) *entry {
	for i := k.low; ; i++ {
		if e := t.slot(i); e.seq() == 0 || e.key() == k {
			return e
		}
	}
}

func (t table) find(k key) (entry, bool) {
	if t == nil {
		return entry{}, false
	}
	e := t.probe(k)
	return *e, e.seq() != 0
}

// expire makes the entries from sequence number first on look too old to count.
func (t table) expire(first uint64) {
	for e := range t.entries {
		if e.seq() >= first {
			*e = newEntry(e.key(), e.seq(), 0)
		}
	}
}

// A filter is a Bloom filter of 11 bits an identity that keeps all the bits
// of a key in one word, so that asking costs one memory access.
type filter [filterSize]byte

const (
	filterWords = 1 << 15
	filterSize  = filterWords * 8
)

func (k key) bits() uint64 {
	h := k.high
	return 1<<(h&63) | 1<<(h>>6&63) | 1<<(h>>12&63) | 1<<(h>>18&63) | 1<<(h>>24&63)
}

// word follows the table's order, so that a table fills its filter from start to end.
func (f *filter) word(k key) []byte { return f[k.low%slots/(slots/filterWords)*8:] }

func (f *filter) add(k key) { le.PutUint64(f.word(k), le.Uint64(f.word(k))|k.bits()) }

func (f *filter) mayHold(k key) bool { return le.Uint64(f.word(k))&k.bits() == k.bits() }
