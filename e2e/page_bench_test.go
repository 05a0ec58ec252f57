package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"example.com/nbspd/internal/rig"
)

// BenchmarkStatusWith1000Clients times the requests of the page and of
// Prometheus while a master feeds 1,000 clients 20 products a second each.
//
//	go test ./e2e -run '^$' -bench StatusWith1000Clients -benchtime 2000x
func BenchmarkStatusWith1000Clients(b *testing.B) {
	const clients = 1000
	channel := rig.FreeUDPPort(b)
	master := rig.Master(b, "feedmode=1", "multicastip=127.0.0.1", "multicastport="+channel)
	for i := range clients {
		subscribeAs(b, master, fmt.Sprintf("client-%04d", i))
	}
	master.WaitClients(clients)
	rig.Start(b, rig.Command(b, "nbspctl", "broadcast", "--to", "127.0.0.1:"+channel, "--synthetic", "--size", "2kB", "--rate", "20/s"))
	master.WaitSeq(50)

	for _, request := range []struct{ name, path string }{
		{"page", "/"},
		{"status", "/api/status"},
		{"history", "/api/history"},
		{"products", "/api/products?q=k"},
		{"metrics", "/metrics"},
		{"healthz", "/healthz"},
	} {
		b.Run(request.name, func(b *testing.B) {
			var took []time.Duration
			for b.Loop() {
				began := time.Now()
				if code, text := fetchPage(b, master, request.path); code != http.StatusOK {
					b.Fatalf("status %d: %s", code, text)
				}
				took = append(took, time.Since(began))
			}
			slices.Sort(took)
			b.ReportMetric(took[len(took)/2].Seconds()*1000, "median-ms")
			b.ReportMetric(took[len(took)-1].Seconds()*1000, "worst-ms")
		})
	}
	master.WaitClients(clients)
}
