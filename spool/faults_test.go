package spool_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"example.com/nbspd/conf"
	"example.com/nbspd/internal/need"
	"example.com/nbspd/internal/rig"
	"example.com/nbspd/spool/disk"
)

// These are the fault tests that need more cases than there is time to start
// daemons for, or a fault that cannot be done to a daemon from outside.

// recordSize returns how many bytes of a segment each sample takes.
func recordSize(t *testing.T) int {
	v := newVictim(t).open()
	v.add(1)
	before := v.size(v.newest("*.seg"))
	v.add(1)
	return v.size(v.newest("*.seg")) - before
}

// eachOffset runs a subtest for offsets below n: all of them in a soak, and
// otherwise the first, the last and every stride between.
func eachOffset(t *testing.T, n, stride int, test func(t *testing.T, offset int)) {
	for offset := range n {
		if offset%rig.Scale(stride, 1) == 0 || offset == n-1 {
			t.Run(fmt.Sprint(offset), func(t *testing.T) {
				t.Parallel()
				test(t, offset)
			})
		}
	}
}

func TestFault07TornTail(t *testing.T) {
	record := recordSize(t)
	for _, zeros := range []int{0, 4096} {
		for _, indexed := range []bool{false, true} {
			t.Run(fmt.Sprintf("zeros=%d,indexed=%v", zeros, indexed), func(t *testing.T) {
				eachOffset(t, record, 23, func(t *testing.T, kept int) {
					v := newVictim(t).open()
					start := v.Newest()
					v.add(3)
					var ahead rig.Record
					position := v.read(&ahead, start)
					v.close()
					rig.Damage(t, v.newest("*.seg"), func(b []byte) []byte {
						return append(b[:len(b)-record+kept], make([]byte, zeros)...)
					})
					if !indexed {
						rig.Must(t, os.Remove(v.newest("*.idx")))
					}
					// A repair that is only good until the next start is a classic.
					for range 2 {
						v.open().add(2)
						v.close()
					}
					if got := v.open().verdict(start); !got.Kept() || got.Delivered != 6 || got.Announced != 1 {
						t.Errorf("a new reader: %v", got)
					}
					v.read(&ahead, position)
					if got := rig.Check(v.sent, &ahead, nil); !got.Kept() || got.Delivered != 7 {
						t.Errorf("a reader that had the torn record: %v", got)
					}
				})
			})
		}
	}
}

func TestFault08BitFlip(t *testing.T) {
	const header, records = 32, 3
	flip := func(t *testing.T, pattern string, offset int, indexed bool, mayLose int) {
		v := newVictim(t).open()
		start := v.Newest()
		v.add(records)
		v.close()
		rig.Damage(t, v.newest(pattern), func(b []byte) []byte {
			b[offset%len(b)] ^= 1 << (offset % 8)
			return b
		})
		if !indexed {
			rig.Must(t, os.Remove(v.newest("*.idx")))
		}
		v.open().add(1)
		if got := v.verdict(start); !got.Kept() || got.Announced != mayLose {
			t.Errorf("want %d announced: %v", mayLose, got)
		}
		found, err := v.Verify(t.Context())
		if err != nil || len(found.Damaged) != mayLose {
			t.Errorf("verify: %+v, %v", found, err)
		}
	}
	size := header + records*recordSize(t)
	for _, indexed := range []bool{false, true} {
		t.Run(fmt.Sprintf("segment,indexed=%v", indexed), func(t *testing.T) {
			eachOffset(t, size, 23, func(t *testing.T, offset int) {
				flip(t, "*.seg", offset, indexed, min(offset/header, 1))
			})
		})
	}
	t.Run("index", func(t *testing.T) {
		eachOffset(t, 200, 23, func(t *testing.T, offset int) { flip(t, "*.idx", offset, true, 0) })
	})
}

// A faultyDisk fails as it is told to.
type faultyDisk struct {
	disk.OS
	shortWrites, failedSyncs, failedTruncates atomic.Bool
}

type faultyFile struct {
	disk.File
	disk    *faultyDisk
	mu      sync.Mutex
	written int64
	synced  int64
}

func (d *faultyDisk) Create(path string) (disk.File, error) {
	f, err := d.OS.Create(path)
	return &faultyFile{File: f, disk: d}, err
}

func (f *faultyFile) WriteAt(b []byte, off int64) (n int, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.disk.shortWrites.Load() {
		b, err = b[:len(b)*3/4], syscall.ENOSPC
	}
	n, writeErr := f.File.WriteAt(b, off)
	f.written = off + int64(n)
	return n, errors.Join(err, writeErr)
}

func (f *faultyFile) Truncate(size int64) error {
	if f.disk.failedTruncates.Load() {
		return syscall.EIO
	}
	return f.File.Truncate(size)
}

// Sync fails as Linux does: the unwritten pages are dropped, and the next call succeeds.
func (f *faultyFile) Sync() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	from := f.synced
	if f.synced = f.written; f.disk.failedSyncs.Load() && f.written > from {
		_, err := f.File.WriteAt(bytes.Repeat([]byte{0}, int(f.written-from)), from)
		return errors.Join(syscall.EIO, err)
	}
	return f.File.Sync()
}

func TestFault11FailedWriteIsNotAcknowledged(t *testing.T) {
	for name, faults := range map[string]func(*faultyDisk) []*atomic.Bool{
		"short write":         func(d *faultyDisk) []*atomic.Bool { return []*atomic.Bool{&d.shortWrites} },
		"write that stays":    func(d *faultyDisk) []*atomic.Bool { return []*atomic.Bool{&d.shortWrites, &d.failedTruncates} },
		"sync that drops all": func(d *faultyDisk) []*atomic.Bool { return []*atomic.Bool{&d.failedSyncs} },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			v, d := newVictim(t), new(faultyDisk)
			v.options.FS = d
			start := v.open().Newest()
			v.add(3)
			batch := v.samples(8)
			for _, fault := range faults(d) {
				fault.Store(true)
			}
			for range 2 {
				if v.offer(batch...) == nil {
					t.Fatal("products were acknowledged by a failing disk")
				}
			}
			if v.Report().Error == "" {
				t.Error("the report shows no error")
			}
			for _, fault := range faults(d) {
				fault.Store(false)
			}
			rig.Must(t, v.offer(batch...))
			v.add(3)
			if failure := v.Report().Error; failure != "" {
				t.Errorf("the report still shows %q", failure)
			}
			for _, when := range []string{"before", "after"} {
				if got := v.verdict(start); !got.Kept() || got.Delivered != 14 {
					t.Errorf("%s a restart: %v", when, got)
				}
				v.close()
				v.open()
			}
		})
	}
}

func TestFault15ClockStep(t *testing.T) {
	const day = 24 * time.Hour
	var offset atomic.Int64
	log := filepath.Join(t.TempDir(), "log")
	out, err := os.Create(log)
	rig.Must(t, err)
	defer out.Close()
	v := newVictim(t)
	v.options.Log = hclog.New(&hclog.LoggerOptions{Output: out})
	v.options.Now = func() time.Time { return time.Now().Round(0).Add(time.Duration(offset.Load())) }
	v.options.Settings.Retention = conf.RetainTime
	start := v.open().Newest()

	var got rig.Record
	position := start
	for i, step := range []time.Duration{-day, 0, day} {
		v.add(5)
		position = v.read(&got, position)
		offset.Store(int64(step))
		need.Eventually(t, "a warning about the clock", func() bool {
			text, _ := os.ReadFile(log)
			return bytes.Count(text, []byte("the clock was set")) > i
		})
		v.Reconfigure(v.options.Settings, false) // applies the limit on age
	}
	v.add(5)
	v.Reconfigure(v.options.Settings, false)
	if got := v.verdict(start); !got.Complete() {
		t.Errorf("a new reader: %v", got)
	}
	offset.Store(int64(-day))
	v.close()
	v.open().add(5)
	v.read(&got, position)
	if got := rig.Check(v.sent, &got, nil); !got.Complete() {
		t.Errorf("a reader that resumed after each step: %v", got)
	}
}
