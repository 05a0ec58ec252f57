package e2e

import (
	"flag"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"example.com/nbspd/internal/need"
	"example.com/nbspd/internal/rig"
)

var testPackages = flag.Bool("packages", false, "build and install the .deb, which compiles everything afresh and fetches nfpm")

// A scratchSystem is this system with a network of its own, in which changes
// to /etc, /usr and /var go to memory. A package can be installed in it for real.
type scratchSystem struct {
	t   *testing.T
	pid string // of the process that holds its namespaces
}

func newScratchSystem(t *testing.T) scratchSystem {
	const script = `mount -t tmpfs tmpfs /run
		for dir in etc usr var; do
			mkdir /run/$dir /run/$dir.work
			mount -t overlay overlay -o lowerdir=/$dir,upperdir=/run/$dir,workdir=/run/$dir.work /$dir
		done
		rm -f /etc/dpkg/dpkg.cfg.d/* # a container's would leave out the man pages
		echo mounted; exec sleep infinity`
	holder := rig.Start(t, rig.NewNetwork(t).AddHost().Command("unshare", "--mount", "sh", "-ec", script))
	need.Eventually(t, "the overlay mounts", func() bool { return holder.Log() != "" })
	if holder.Log() != "mounted\n" {
		need.Missing(t, "overlay mounts ("+holder.Log()+")")
	}
	return scratchSystem{t, strconv.Itoa(holder.PID())}
}

func (s scratchSystem) command(script string) *exec.Cmd {
	cmd := exec.Command("nsenter", "--target", s.pid, "--mount", "--net", "bash", "-ec", script)
	cmd.Env = []string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin"}
	return cmd
}

func (s scratchSystem) run(script string) string {
	s.t.Helper()
	return rig.Output(s.t, s.command(script))
}

// unitCommand prepares one of a unit's commands as systemd would run it, its sandbox aside.
func (s scratchSystem) unitCommand(unit, key string) *exec.Cmd {
	text := s.run("cat /usr/lib/systemd/system/" + unit + ".service")
	value := func(key string) string {
		return regexp.MustCompile(`(?m)^` + key + `=(.*)`).FindStringSubmatch(text)[1]
	}
	return s.command("cd " + value("WorkingDirectory") + "; exec setpriv --init-groups --reuid " + value("User") + " --regid " + value("Group") + " " + value(key))
}

// A supervisor hears what a daemon tells systemd.
type supervisor struct {
	t    *testing.T
	conn *net.UnixConn
}

// start runs a unit, and waits until it says that it is ready.
func (s scratchSystem) start(unit string) (*rig.Process, supervisor) {
	dir := rig.TempDir(s.t)
	socket := filepath.Join(dir, "notify")
	conn, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: socket})
	rig.Must(s.t, err)
	s.t.Cleanup(func() { conn.Close() })
	rig.Must(s.t, os.Chmod(dir, 0o755))
	rig.Must(s.t, os.Chmod(socket, 0o666))

	cmd := s.unitCommand(unit, "ExecStart")
	cmd.Env = append(cmd.Env, "NOTIFY_SOCKET="+socket, "WATCHDOG_USEC=1000000")
	daemon, systemd := rig.Start(s.t, cmd), supervisor{s.t, conn}
	systemd.expect("READY=1")
	return daemon, systemd
}

func (s supervisor) expect(message string) {
	s.t.Helper()
	rig.Must(s.t, s.conn.SetReadDeadline(time.Now().Add(need.Patience)))
	for buffer := make([]byte, 4096); ; {
		n, err := s.conn.Read(buffer)
		if err != nil {
			s.t.Fatalf("waiting for %s: %v", message, err)
		}
		if strings.Contains(string(buffer[:n]), message) {
			return
		}
	}
}

func TestDebianPackage(t *testing.T) {
	if !*testPackages {
		t.Skip("this test takes minutes: go test ./e2e -run DebianPackage -packages")
	}
	need.Root(t)
	for _, program := range []string{"dpkg", "nsenter", "unshare", "setpriv", "systemd-analyze"} {
		need.Program(t, program)
	}
	system, dist := newScratchSystem(t), rig.TempDir(t)
	installer := func(version string) string {
		build := exec.Command(filepath.Join(rig.Checkout(t), "scripts", "package"), "-o", dist, "linux/"+runtime.GOARCH+":deb")
		build.Env = append(os.Environ(), "VERSION="+version)
		buildStep(t, build)
		return "dpkg -i " + dist + "/nbspd_" + version + "_*.deb"
	}
	install, upgrade := installer("1.2.3"), installer("1.2.4")

	system.run(install + `
		nbspd --version | grep -F 1.2.3
		cd /usr/share
		ls man/man8/{nbspd,nbspslave}.8.gz man/man1/{nbspctl,nbspctl-status,nbspinsert}.1.gz bash-completion/completions/nbspctl nbspd/alerts.yml
		systemd-analyze verify --man=no /usr/lib/systemd/system/{nbspd,nbspslave}.service
		test -z "$(find /var/lib/nbspd /var/lib/nbspslave -type f)" # nothing was started

		echo 'set masterservers 127.0.0.1' >/etc/nbspslave/site/nbspd.conf
		echo 'set node_name desk' >>/etc/nbspslave/nbspd.conf
		` + upgrade + `
		nbspd --version | grep -F 1.2.4
		nbspslave -c /etc/nbspslave -C | grep '^node_name = desk'`)

	master, systemd := system.start("nbspd")
	slave, _ := system.start("nbspslave")
	systemd.expect("WATCHDOG=1")
	system.run("nbspctl broadcast --to 224.0.1.1:1201 --synthetic --count 50 --size 2kB --rate 500")
	need.Eventually(t, "the broadcast to reach the slave", func() bool {
		const script = `test $(find /var/lib/nbspslave/spool -type f -user nbspd | wc -l) = 50; diff -r /var/lib/{nbspd,nbspslave}/spool`
		return rig.Exec(t, system.command(script)).Code == 0
	})

	// A member of the group needs no sudo.
	system.run(`useradd --groups nbspd forecaster
		as() { setpriv --init-groups --reuid forecaster --regid forecaster "$@"; }
		echo 'Snow ends by noon.' | as tee /var/lib/nbspd/inbox/note
		as nbspctl tail -d /var/lib/nbspslave --from oldest --match key=note --count 1
		as nbspctl status --check`)

	rig.Output(t, system.unitCommand("nbspd", "ExecReload"))
	system.run("echo 'set no_such_setting 1' >>/etc/nbspd/nbspd.conf")
	if result := rig.Exec(t, system.unitCommand("nbspd", "ExecReload")); result.Code == 0 {
		t.Error("the unit's reload succeeded on a bad file")
	}

	slave.Stop()
	master.Stop()
	systemd.expect("STOPPING=1")
	system.run("dpkg -r nbspd; test ! -e /usr/bin/nbspd; ls /etc/nbspslave/nbspd.conf /var/lib/nbspd/log")
}
