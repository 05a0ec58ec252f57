package seen

import (
	"errors"
	"hash/crc32"
	"io/fs"
	"os"
)

// The journal is magic and version, the number of its generation, and then
// entries, each followed by its CRC-32.
const (
	journalMagic = "NBSPIDJ\x01"
	journalHead  = 16
	journalEntry = entrySize + 4
)

// A journal keeps the generation that is not full yet. It is not synced: what
// a power loss takes from it is read again from the log.
type journal struct {
	path   string
	number uint64
	size   int64 // of the good part; 0 if there is none
}

// load returns the entries up to the first bad one, and whether that was all.
func (j *journal) load(number uint64) (entries []entry, whole bool) {
	b, err := os.ReadFile(j.path)
	if err != nil || len(b) < journalHead || string(b[:8]) != journalMagic {
		return nil, errors.Is(err, fs.ErrNotExist) || (err == nil && len(b) == 0)
	}
	if le.Uint64(b[8:]) != number {
		return nil, true // its generation has since been written in full
	}
	for b = b[journalHead:]; len(b) >= journalEntry && len(entries) < generationSize-1; b = b[journalEntry:] {
		if crc32.ChecksumIEEE(b[:entrySize]) != le.Uint32(b[entrySize:]) {
			break
		}
		entries = append(entries, entry(b))
	}
	j.number, j.size = number, int64(journalHead+len(entries)*journalEntry)
	return entries, len(b) == 0
}

func (j *journal) append(number uint64, entries []entry) error {
	if len(entries) == 0 {
		return nil
	}
	b := make([]byte, 0, journalHead+len(entries)*journalEntry)
	if j.number != number || j.size == 0 {
		j.number, j.size = number, 0
		b = le.AppendUint64(append(b, journalMagic...), number)
	}
	for i := range entries {
		b = le.AppendUint32(append(b, entries[i][:]...), crc32.ChecksumIEEE(entries[i][:]))
	}
	f, err := os.OpenFile(j.path, os.O_WRONLY|os.O_CREATE, 0o640)
	if err != nil {
		return err
	}
	if err = f.Truncate(j.size); err == nil {
		_, err = f.WriteAt(b, j.size)
	}
	if err = errors.Join(err, f.Close()); err == nil {
		j.size += int64(len(b))
	}
	return err
}
