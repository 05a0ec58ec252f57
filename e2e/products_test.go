package e2e

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"example.com/nbspd/feed"
	"example.com/nbspd/feed/client"
	"example.com/nbspd/internal/rig"
	"example.com/nbspd/internal/synthetic"
)

// numberedBulletin returns a product of about size bytes that no other number gives.
func numberedBulletin(awips string, n, size int) []byte {
	noise := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(n), byte(n >> 8), byte(n >> 16)}).Read(noise) // it cannot fail
	return append(fmt.Appendf(nil, "FXUS61 KBOX 011200\r\r\n%s\r\r\nnumber %d\r\r\n", awips, n), noise...)
}

// checkHolds waits until a node has products with these sums, and requires each once and no other.
func checkHolds(t testing.TB, n *rig.Node, sums ...string) {
	t.Helper()
	got := slices.Sorted(maps.Values(n.WaitFiles(len(sums))))
	if stored := n.Status().Spool.LastSeq; stored != uint64(len(sums)) || !slices.Equal(got, slices.Sorted(slices.Values(sums))) {
		t.Fatalf("%s stored %d products in %d files, want exactly the %d that were sent", n.Program, stored, len(got), len(sums))
	}
}

// setValue stores a sample of a key.
func setValue(t testing.TB, n *rig.Node, key string, body []byte) {
	_, err := client.Local(n.StateDir).Store(t.Context(), client.Keyed(key, body))
	rig.Must(t, err)
}

func syntheticProducts(seed uint64, size, count int) (products []feed.Product) {
	for generator := synthetic.New(seed, size); len(products) < count; {
		products = append(products, generator.Next())
	}
	return products
}

// insertBulletin stores a small product on a node, and returns its sum.
func insertBulletin(n *rig.Node, awips string, number int) string {
	body := numberedBulletin(awips, number, 100)
	n.Insert(body)
	return rig.Sum(body)
}

// storeEach stores products 0 to count-1 as fast as a node takes them.
func storeEach(t testing.TB, n *rig.Node, count int, product func(int) feed.Product) error {
	publisher, err := client.Local(n.StateDir).Publisher(t.Context())
	if err != nil {
		return err
	}
	for i := 0; i < count && err == nil; i++ {
		p := product(i)
		err = publisher.Publish(&p, nil)
	}
	return errors.Join(err, publisher.Close())
}

func fillMaster(b *testing.B, master *rig.Node, products []feed.Product) error {
	return storeEach(b, master, len(products), func(i int) feed.Product { return products[i] })
}

// queueSamples stores count samples of a size on a node.
func queueSamples(t testing.TB, n *rig.Node, count, size int) {
	t.Helper()
	rig.Must(t, storeEach(t, n, count, func(i int) feed.Product { return rig.Sample(i, size) }))
}

// floodNode stores one body count times, each under a key of its own.
func floodNode(t testing.TB, node *rig.Node, count, size int) int {
	t.Helper()
	p := rig.Sample(1, size)
	rig.Must(t, storeEach(t, node, count, func(i int) feed.Product {
		p.ID, p.Key = client.NewID(), fmt.Sprint("flood-", i)
		p.Name = p.Key
		return p
	}))
	return count
}
