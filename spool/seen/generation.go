package seen

import (
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
)

// A generation's file is: magic and version, number, last sequence number,
// last time, CRC-32 of all that and the filter; the filter; the table.
const (
	tableExt   = ".ids"
	tableMagic = "NBSPIDS\x01"
	tableHead  = 32
	tableStart = tableHead + filterSize
)

// A generation is up to generationSize identities that arrived together.
type generation struct {
	number   uint64
	count    int
	lastSeq  uint64
	lastTime uint32
	table    table    // until it is written
	filter   *filter  // once it is full
	file     *os.File // once it is written
	path     string
}

func (g *generation) add(e entry) {
	if g.table == nil {
		g.table = newTable()
	}
	*g.table.probe(e.key()) = e
	g.count++
	g.lastSeq, g.lastTime = e.seq(), max(g.lastTime, e.time())
}

func (g *generation) buildFilter() {
	g.filter = new(filter)
	for e := range g.table.entries {
		g.filter.add(e.key())
	}
}

// find needs no checksum on the table: damage can only hide an identity,
// which lets a repeat through and loses nothing.
func (g *generation) find(k key) (entry, bool) {
	if g.table != nil {
		return g.table.find(k)
	}
	var run [32 * entrySize]byte
	for i, probed := k.low%slots, 0; probed < slots; {
		n := min(slots-i, uint64(len(run)/entrySize))
		if _, err := g.file.ReadAt(run[:n*entrySize], int64(tableStart+i*entrySize)); err != nil {
			break
		}
		for j := range n {
			if e := table(run[:]).slot(j); e.seq() == 0 || e.key() == k {
				return *e, e.seq() != 0
			}
		}
		i, probed = (i+n)%slots, probed+int(n)
	}
	return entry{}, false
}

func (g *generation) head() []byte {
	b := le.AppendUint64([]byte(tableMagic), g.number)
	b = le.AppendUint32(le.AppendUint64(b, g.lastSeq), g.lastTime)
	return le.AppendUint32(b, crc32.Update(crc32.ChecksumIEEE(b), crc32.IEEETable, g.filter[:]))
}

func (g *generation) write(dir string) (*os.File, error) {
	g.path = filepath.Join(dir, fmt.Sprintf("%016d%s", g.number, tableExt))
	f, err := renameio.NewPendingFile(g.path, renameio.WithTempDir(dir), renameio.WithPermissions(0o640))
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Cleanup() }()
	for _, part := range [][]byte{g.head(), g.filter[:], g.table} {
		if _, err := f.Write(part); err != nil {
			return nil, err
		}
	}
	if err := f.CloseAtomicallyReplace(); err != nil {
		return nil, err
	}
	return os.Open(g.path)
}

func loadGeneration(path string) (*generation, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	b := make([]byte, tableStart)
	_, err = f.ReadAt(b, 0)
	g := &generation{
		number: le.Uint64(b[8:]), lastSeq: le.Uint64(b[16:]), lastTime: le.Uint32(b[24:]),
		filter: (*filter)(b[tableHead:]), file: f, path: path,
	}
	if err != nil || filepath.Ext(path) != tableExt || string(g.head()) != string(b[:tableHead]) {
		return nil, errors.Join(errors.New("not a table of identities"), f.Close())
	}
	return g, nil
}

func (g *generation) close() {
	if g.table.free(); g.file != nil {
		_ = g.file.Close() // only read
	}
}

func (g *generation) remove() {
	if g.close(); g.file != nil {
		_ = os.Remove(g.path) // one left behind is dropped again at the next start
	}
}
