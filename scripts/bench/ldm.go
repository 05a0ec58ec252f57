//go:build linux

package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"example.com/nbspd/internal/rig"
	"example.com/nbspd/spool/disk"
)

// An ldmHome is the queue and the registry of one LDM.
type ldmHome struct {
	t             rig.T
	programs, dir string
	queue         string
}

// newLDMHome makes a queue that holds all of w.
func newLDMHome(t rig.T, programs string, w workload) *ldmHome {
	h := &ldmHome{t: t, programs: programs, dir: rig.TempDir(t)}
	h.queue = filepath.Join(h.dir, "ldm.pq")
	h.write("registry.xml", fmt.Sprintf(`<?xml version="1.0"?><registry><hostname>bench.example</hostname>
		<queue><path>%s</path></queue><server><enable-anti-DOS>FALSE</enable-anti-DOS></server></registry>`, h.queue))
	rig.Output(t, h.command("pqcreate", "-s", strconv.Itoa(w.bytes()+400*len(w)+1<<20), "-S", strconv.Itoa(len(w)+100)))
	return h
}

func (h *ldmHome) write(name, text string) string {
	path := filepath.Join(h.dir, name)
	rig.Must(h.t, os.WriteFile(path, []byte(text), 0o644))
	return path
}

func (h *ldmHome) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(h.programs, program), append([]string{"-l", "-", "-q", h.queue}, args...)...)
	cmd.Dir, cmd.Env = h.dir, append(os.Environ(), "LDMHOME="+h.dir, "LDM_REGISTRY_DIR="+h.dir)
	// LDM signals its whole process group when it stores a product, and when it stops.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return cmd
}

func (h *ldmHome) start(config string) (*rig.Process, string) {
	port := rig.FreePort(h.t)
	return rig.Start(h.t, h.command("ldmd", "-I", "127.0.0.1", "-P", port, h.write("ldmd.conf", config+"\n"))), "127.0.0.1:" + port
}

// products returns how many the queue has.
func (h *ldmHome) products() int {
	fields := strings.Fields(rig.Output(h.t, h.command("pqmon", "-S")))
	const place = 6
	if len(fields) <= place {
		h.t.Fatalf("pqmon printed %q", fields)
	}
	n, err := strconv.Atoi(fields[place])
	rig.Must(h.t, err)
	return n
}

// An ldm is an upstream LDM, fed by pqinsert from files that exist beforehand.
type ldm struct {
	*rig.Process
	*ldmHome
	w       workload
	address string
	files   []string
}

func (b *bench) startLDM() starter {
	if b.ldm == "" {
		return nil
	}
	return func(t rig.T, w workload) server {
		l := &ldm{ldmHome: newLDMHome(t, b.ldm, w), w: w}
		l.files = b.staged.paths(t)
		l.Process, l.address = l.start("ALLOW ANY .*")
		rig.Eventually(t, "LDM to listen", func() bool {
			conn, err := net.Dial("tcp", l.address)
			return err == nil && conn.Close() == nil
		})
		return l
	}
}

func (l *ldm) send(from, to int) {
	const fitACommandLine = 15000
	for files := range slices.Chunk(l.files[from:to], fitACommandLine) {
		cmd := l.command("pqinsert", files...)
		cmd.SysProcAttr.Pgid = l.PID()
		rig.Output(l.t, cmd)
	}
}

// flush makes the queue durable, once for the whole workload.
func (l *ldm) flush() { rig.Must(l.t, disk.Sync(l.queue)) }

func (l *ldm) readers(count int) (readers []reader) {
	for i := range count {
		readers = append(readers, func(ctx context.Context, got func([]byte) bool) error {
			conn, err := dialAs(ctx, i, l.address)
			if err != nil {
				return err
			}
			defer func() { _ = conn.Close() }()
			return readLDM(conn, got)
		})
	}
	return readers
}

func (l *ldm) slaves(count int) (has []func(int) bool) {
	for range count {
		home := newLDMHome(l.t, l.programs, l.w)
		home.start("REQUEST ANY .* " + l.address)
		has = append(has, func(count int) bool {
			// An upstream that just misses the signal of the last product sleeps for 30 s.
			rig.Must(l.t, syscall.Kill(-l.PID(), syscall.SIGCONT))
			return home.products() >= count
		})
	}
	return has
}
