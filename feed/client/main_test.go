package client_test

import (
	"context"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"
	"go.uber.org/goleak"

	"example.com/nbspd/feed"
	"example.com/nbspd/feed/client"
	"example.com/nbspd/internal/inprocess"
	"example.com/nbspd/internal/need"
	"example.com/nbspd/internal/rig"
)

// address is that of the node which the examples use.
var address string

func TestMain(m *testing.M) { goleak.VerifyTestMain(withNode{m}) }

type withNode struct{ *testing.M }

func (m withNode) Run() int {
	node, err := inprocess.Start(hclog.NewNullLogger(), "server_publishers=127.0.0.1")
	check(err)
	defer func() { check(node.Stop()) }()
	address = node.Address
	return m.M.Run()
}

// patient returns a context that ends before a stuck test has to be killed.
func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), need.Patience)
	t.Cleanup(cancel)
	return ctx
}

func publish(t *testing.T, node *inprocess.Node, products ...feed.Product) {
	t.Helper()
	publisher, err := node.Local().Publisher(patient(t))
	rig.Must(t, err)
	for i := range products {
		rig.Must(t, publisher.Publish(&products[i], nil))
	}
	rig.Must(t, publisher.Close())
}

func keyed(key, value string) feed.Product { return client.Keyed(key, []byte(value)) }

func TestAProgramGetsNeitherBadgerNorTheServer(t *testing.T) {
	list := exec.Command("go", "list", "-deps", "-f", "{{if not .Standard}}{{.ImportPath}}{{end}}", "./examples/tornado")
	packages := strings.Fields(rig.Output(t, list))
	for _, path := range packages {
		light := false
		for _, prefix := range []string{"example.com/nbspd/feed", "github.com/klauspost/", "github.com/zeebo/xxh3", "golang.org/x/sys/"} {
			light = light || strings.HasPrefix(path, prefix)
		}
		if !light {
			t.Errorf("the client pulls in %s", path)
		}
	}
	if len(packages) < 4 {
		t.Errorf("go list gave only %q", packages)
	}
}

func TestTheManualShowsCodeThatRuns(t *testing.T) {
	read := func(path string) string {
		text, err := os.ReadFile(path)
		rig.Must(t, err)
		return strings.ReplaceAll(string(text), "\t", "")
	}
	code := read("examples/tornado/main.go") + read("example_test.go")
	for _, block := range strings.Split(read("../../docs/client.md"), "```go\n")[1:] {
		if block, _, _ = strings.Cut(block, "```"); !strings.Contains(code, block) {
			t.Errorf("this is in no example:\n%s", block)
		}
	}
}

func TestAddresses(t *testing.T) {
	for address, want := range map[string]string{
		"master.example": "master.example:2210", "nbs://master.example:99/": "master.example:99", "nbss://master.example": "master.example:2210",
		"::1": "[::1]:2210", "[::1]": "[::1]:2210", "[::1]:99": "[::1]:99",
	} {
		if c := client.New(address); c.String() != want || (c.TLS != nil) != strings.HasPrefix(address, "nbss:") {
			t.Errorf("%s is taken for %s, with TLS %v", address, c, c.TLS != nil)
		}
	}
}
