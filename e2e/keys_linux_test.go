package e2e

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"example.com/nbspd/feed"
	"example.com/nbspd/feed/client"
	"example.com/nbspd/internal/rig"
	"example.com/nbspd/spool"
)

// BenchmarkGetAmongMillionsOfKeys looks up values while a node is given twelve
// times as many keys as it promises to know. The time and the memory should level off.
func BenchmarkGetAmongMillionsOfKeys(b *testing.B) {
	master := rig.Master(b, "spool_files=0", "spool_max_size=500MB")
	node := client.Local(master.StateDir)
	key := func(n int) string { return "key/" + strconv.Itoa(n) }
	for end := spool.MaxKeys; end <= 12*spool.MaxKeys; end += spool.MaxKeys {
		rig.Must(b, storeEach(b, master, spool.MaxKeys, func(i int) feed.Product {
			name := key(end - spool.MaxKeys + i)
			return client.Keyed(name, []byte(name))
		}))

		b.Run(fmt.Sprint(end), func(b *testing.B) {
			for i := 0; b.Loop(); i++ {
				want := key(end - spool.MaxKeys + i*7919%spool.MaxKeys)
				if value, err := node.Get(b.Context(), want); err != nil || string(value) != want {
					b.Fatalf("%s is %q: %v", want, value, err)
				}
			}
			b.ReportMetric(float64(master.Usage().Resident)/1e6, "MB-resident")
			b.ReportMetric(float64(master.Status().Spool.Keys), "keys")
			began := time.Now()
			master.Ctl("tail", "--from", "latest", "--no-follow", "--match", "key=none")
			b.ReportMetric(time.Since(began).Seconds(), "s/snapshot")
		})
	}
}
