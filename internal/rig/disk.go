package rig

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// A Disk is a small ext4 file system of its own, which can be filled, can fail,
// and can lose power. It needs Linux, root, loop devices and mkfs.ext4.
type Disk struct {
	// Dir is where it is mounted.
	Dir string

	t     T
	image string
}

// NewDisk returns an empty disk of about size bytes.
func NewDisk(t T, size int64, inodes int) *Disk {
	t.Helper()
	dir := TempDir(t)
	d := &Disk{t: t, Dir: filepath.Join(dir, "disk"), image: filepath.Join(dir, "image")}
	Must(t, os.Mkdir(d.Dir, 0o755))
	Must(t, os.WriteFile(d.image, nil, 0o600))
	Must(t, os.Truncate(d.image, size))
	Output(t, exec.Command("mkfs.ext4", "-q", "-m", "0", "-b", "4096", "-N", strconv.Itoa(inodes),
		"-E", "lazy_journal_init=1", d.image))
	d.mount()
	t.Cleanup(d.unmount)
	return d
}

// mount keeps ext4 from syncing anything that it is not asked to.
func (d *Disk) mount() {
	Output(d.t, exec.Command("mount", "-o", "loop,commit=600,noauto_da_alloc,noinit_itable", d.image, d.Dir))
}

func (d *Disk) unmount() { Output(d.t, exec.Command("umount", "--lazy", d.Dir)) }

// Adopt puts the statedir of a node that has not started on the disk.
func (d *Disk) Adopt(n *Node) *Node {
	n.StateDir = filepath.Join(d.Dir, "state")
	d.t.Cleanup(n.stopIfRunning)
	return n
}

// Fail makes every later write and fsync fail, and discards what was not synced.
func (d *Disk) Fail() {
	d.t.Helper()
	const shutdown, withoutFlush = 0x8004587d, 2 // EXT4_IOC_SHUTDOWN, EXT4_GOING_FLAGS_NOLOGFLUSH
	root, err := os.Open(d.Dir)
	Must(d.t, err)
	defer root.Close()
	Must(d.t, unix.IoctlSetPointerInt(int(root.Fd()), shutdown, withoutFlush))
}

// Reboot mounts a failed disk afresh, as the next boot would find it.
func (d *Disk) Reboot() {
	d.t.Helper()
	d.unmount()
	// A copy, because another mount namespace may keep the failed file system alive.
	Output(d.t, exec.Command("cp", "--sparse=always", d.image, d.image+".new"))
	Must(d.t, os.Rename(d.image+".new", d.image))
	d.mount()
}

// CutPower ends a node as a power failure would, and reboots its disk.
func (d *Disk) CutPower(n *Node) {
	d.t.Helper()
	n.Kill()
	d.Fail()
	d.Reboot()
}

// Free returns the bytes that are left.
func (d *Disk) Free() int64 {
	d.t.Helper()
	var stat unix.Statfs_t
	Must(d.t, unix.Statfs(d.Dir, &stat))
	return int64(stat.Bavail) * int64(stat.Bsize) //nolint:unconvert // the types differ between systems
}

func (d *Disk) ballast() string {
	dir := filepath.Join(d.Dir, "ballast")
	Must(d.t, os.MkdirAll(dir, 0o755))
	return dir
}

// Fill takes all the room but about leave bytes, as another program might.
func (d *Disk) Fill(leave int64) {
	d.t.Helper()
	f, err := os.OpenFile(filepath.Join(d.ballast(), "blocks"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	Must(d.t, err)
	defer f.Close()
	for _, size := range []int64{1 << 20, 4096} {
		zeros := make([]byte, size)
		for err = nil; err == nil && (leave == 0 || d.Free() >= leave+size); {
			_, err = f.Write(zeros)
		}
		if !errors.Is(err, syscall.ENOSPC) {
			Must(d.t, err)
		}
	}
}

// FillInodes makes empty files until no more can be made.
func (d *Disk) FillInodes() {
	d.t.Helper()
	dir := d.ballast()
	for i := 0; ; i++ {
		err := os.WriteFile(filepath.Join(dir, fmt.Sprint(i)), nil, 0o600)
		if errors.Is(err, syscall.ENOSPC) {
			return
		}
		Must(d.t, err)
	}
}

// Release undoes Fill and FillInodes.
func (d *Disk) Release() {
	d.t.Helper()
	Must(d.t, os.RemoveAll(d.ballast()))
}
