package e2e

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"example.com/nbspd/feed/client"
	"example.com/nbspd/feed/wire"
	"example.com/nbspd/internal/need"
	"example.com/nbspd/internal/rig"
)

func TestOnlyTheDaemonsUserAndGroupOpenTheControlSocket(t *testing.T) {
	t.Parallel()
	master := rig.Master(t, "umask=000")
	info, err := os.Stat(master.Path(wire.ControlSocket))
	if rig.Must(t, err); info.Mode().Perm() != 0o660 {
		t.Errorf("the socket's mode is %v", info.Mode())
	}

	need.Root(t)
	// Everything but the socket is open, so that nothing else can be what refuses.
	dir := filepath.Dir(master.StateDir)
	rig.Must(t, os.Chmod(dir, 0o755))
	rig.Output(t, exec.Command("install", rig.Program(t, "nbspctl"), dir))
	const stranger = 54321
	for group, want := range map[uint32]int{stranger: 3, info.Sys().(*syscall.Stat_t).Gid: 0} {
		cmd := master.CtlCommand("status")
		cmd.Path = filepath.Join(dir, "nbspctl")
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: stranger, Gid: group}}
		if r := rig.Exec(t, cmd); r.Code != want || strings.Contains(r.Stderr, "join its group") != (want != 0) {
			t.Errorf("in group %d: %+v", group, r)
		}
	}
}

func TestASecondDaemonIsRefusedAndHarmsNothing(t *testing.T) {
	t.Parallel()
	master := newSupply(t).start()
	master.send(1, 100)
	sameDir, samePort := rig.NewSlave(t), rig.NewMaster(t, "serverport="+master.Address()[len("127.0.0.1:"):])
	sameDir.StateDir, sameDir.Masters = master.StateDir, []string{master.Address()}
	for second, want := range map[*rig.Node]string{master.Node: "another daemon is using", sameDir: "another daemon is using", samePort: "stop what uses the port"} {
		if r := rig.Exec(t, second.Command()); r.Code != 1 || !strings.Contains(r.Stderr, want) {
			t.Errorf("got %+v, want %q", r, want)
		}
	}
	master.send(1, 100)
	master.Kill() // which leaves its socket and its lock file behind
	master.expectExactResume(master.slave(master.Start().Address(), "slave"))
}

func expectPromptStop(t *testing.T, what string, n *rig.Node) {
	t.Helper()
	took := n.Stop()
	if t.Logf("%s stopped in %v", what, took); took > 5*time.Second {
		t.Fail()
	}
}

func TestSIGTERMEndsAMasterWhateverItsClientsDo(t *testing.T) {
	t.Parallel()
	master := newSupply(t, "client_write_timeout_ms=600000", "server_clientid_timeout_secs=600").start()
	master.settledSlave(master.Address(), "frozen").Pause()
	for _, opening := range []string{"", "NB", wire.Magic + "\x00", "NBS1"} {
		conn, err := net.Dial("tcp", master.Address())
		rig.Must(t, err)
		defer conn.Close()
		_, err = conn.Write([]byte(opening))
		rig.Must(t, err)
	}
	unfinished := rig.Sample(999, 1000)
	for request, then := range map[wire.Message][]byte{
		&wire.Subscribe{Compress: true}: nil,
		wire.Publish{}:                  wire.AppendHead(nil, &unfinished, wire.Stamp{}),
	} {
		conn, err := client.Local(master.StateDir).Connect(t.Context(), wire.Hello{})
		rig.Must(t, err)
		defer conn.Close()
		rig.Must(t, conn.Send(request))
		rig.Must(t, conn.Write(then))
	}
	master.WaitClients(2)
	master.send(200, 100_000)
	expectPromptStop(t, "the master", master.Node)
}

func TestSIGTERMEndsASlaveWhateverItsMasterDoes(t *testing.T) {
	t.Parallel()
	master := newSupply(t).start()
	master.send(1, 1_000_000)
	mute, crawling := rig.NewProxy(t, master.Address()), rig.NewProxy(t, master.Address())
	mute.Swallow(rig.Down)
	crawling.Throttle(rig.Down, 10_000)
	greeting, receiving := master.slave(mute.Address(), "greeting"), master.slave(crawling.Address(), "receiving")
	rig.Eventually(t, "both to be under way", func() bool { return mute.Passed(rig.Up) > 0 && crawling.Passed(rig.Down) > 2000 })
	crawling.Stall(rig.Down)
	crawling.Stall(rig.Up)
	expectPromptStop(t, "a slave in its handshake", greeting)
	expectPromptStop(t, "a slave within a product", receiving)
}
