package rig

import (
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// Interface is the name of each Host's link to its Network.
const Interface = "eth0"

// A Network is a bridge that joins Hosts. It has no way out, so it is the
// place for multicast. It needs Linux, root and ip from iproute2.
type Network struct {
	bridge *Host
	hosts  int
}

// A Host is a network namespace.
type Host struct {
	// IP is the host's address, in 10.77.0.0/24.
	IP string

	t    T
	name string
}

// NewNetwork returns a network without hosts.
func NewNetwork(t T) *Network {
	t.Helper()
	bridge := newNamespace(t)
	bridge.configure("link add name br0 type bridge mcast_snooping 0", "link set br0 up")
	return &Network{bridge: bridge}
}

// AddHost returns a new host, whose default route leads to the bridge.
func (n *Network) AddHost() *Host {
	t := n.bridge.t
	t.Helper()
	n.hosts++
	h := newNamespace(t)
	h.IP = fmt.Sprintf("10.77.0.%d", n.hosts)
	port := fmt.Sprintf("port%d", n.hosts)
	n.bridge.configure(
		"link add "+port+" type veth peer name "+Interface+" netns "+h.name,
		"link set "+port+" master br0 up")
	h.configure(
		"link set lo up",
		"address add "+h.IP+"/24 dev "+Interface,
		"link set "+Interface+" up",
		"route add default dev "+Interface)
	// The kernel takes up to a second to notice the carrier, and drops packets until then.
	Eventually(t, "the link of "+h.IP, func() bool {
		return strings.Contains(n.bridge.Run("ip", "link", "show", port), "state UP") &&
			strings.Contains(n.bridge.Run("ip", "link", "show", "br0"), "state UP") &&
			strings.Contains(h.Run("ip", "link", "show", Interface), "state UP")
	})
	return h
}

func newNamespace(t T) *Host {
	t.Helper()
	h := &Host{t: t, name: "nbspd-rig-" + rand.Text()[:10]}
	Output(t, exec.Command("ip", "netns", "add", h.name))
	t.Cleanup(func() { Output(t, exec.Command("ip", "netns", "delete", h.name)) })
	return h
}

func (h *Host) configure(commands ...string) {
	h.t.Helper()
	script := strings.NewReader(strings.Join(commands, "\n") + "\n")
	Output(h.t, WithInput(exec.Command("ip", "-netns", h.name, "-batch", "-"), script))
}

// WriteEtc gives the programs that start on the host their own copy of a file
// in /etc, such as "hosts". Those that are running see later changes.
func (h *Host) WriteEtc(name, text string) {
	h.t.Helper()
	dir := filepath.Join("/etc/netns", h.name)
	h.t.Cleanup(func() { Must(h.t, os.RemoveAll(dir)) })
	Must(h.t, os.MkdirAll(dir, 0o755))
	Must(h.t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
}

// Adopt makes a node that has not started run on the host, and serve on its address.
func (h *Host) Adopt(n *Node) *Node {
	n.Host = h
	return n.Set("servername=" + h.IP)
}

// Command prepares a program to run on the host, for Start, Exec or Output.
func (h *Host) Command(program string, args ...string) *exec.Cmd {
	return exec.Command("ip", append([]string{"netns", "exec", h.name, program}, args...)...)
}

// Run runs a program on the host, requires success, and returns its output.
func (h *Host) Run(program string, args ...string) string {
	h.t.Helper()
	return Output(h.t, h.Command(program, args...))
}

// Do calls f on the host. Sockets that f itself opens, not on another
// goroutine, belong to the host for as long as they last.
func (h *Host) Do(f func() error) {
	h.t.Helper()
	var err error
	isolate(func() {
		if err = enter(h.name); err == nil {
			err = f()
		}
	})
	Must(h.t, err)
}
