package status

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"example.com/nbspd/internal/report"
)

// A collector turns one report into metrics at each scrape. Every label value
// comes from the configuration or from a fixed list, never from a peer or a
// product, so the number of series is bounded.
type collector func() report.Node

func metricsHandler(c collector) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(c, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	// Two filters may share a name; that must not cost the whole scrape.
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError})
}

// Describe declares nothing, since the series follow the configuration.
func (collector) Describe(chan<- *prometheus.Desc) {}

// Collect sends the node's metrics.
func (c collector) Collect(out chan<- prometheus.Metric) {
	n, e := c(), emitter{out: out}
	e.node(&n)
	e.spool(&n.Spool)
	for _, channel := range n.Channels {
		e.with("channel", strconv.Itoa(channel.Index)).with("address", channel.Address).channel(channel)
	}
	e.with("role", "master").peers(n.Masters)
	e.with("role", "forward").peers(n.Forwards)
	e.server(&n.Server)
	for _, sink := range n.Sinks {
		e.with("kind", sink.Kind).with("sink", sink.Name).sink(sink)
	}
}

// An emitter sends metrics that share some labels.
type emitter struct {
	out            chan<- prometheus.Metric
	labels, values []string
}

func (e emitter) with(label, value string) emitter {
	value = strings.ToValidUTF8(value, "?")
	return emitter{e.out, append(slices.Clip(e.labels), label), append(slices.Clip(e.values), value)}
}

func (e emitter) send(kind prometheus.ValueType, name string, value float64, help string) {
	e.out <- prometheus.MustNewConstMetric(prometheus.NewDesc("nbspd_"+name, help, e.labels, nil), kind, value, e.values...)
}

func (e emitter) counter(name string, value uint64, help string) {
	e.send(prometheus.CounterValue, name+"_total", float64(value), help)
}

func (e emitter) gauge(name string, value float64, help string) {
	e.send(prometheus.GaugeValue, name, value, help)
}

func (e emitter) flag(name string, on bool, help string) {
	value := 0.0
	if on {
		value = 1
	}
	e.gauge(name, value, help)
}

func (e emitter) timestamp(name string, t time.Time, help string) {
	if !t.IsZero() {
		e.gauge(name+"_timestamp_seconds", float64(t.UnixMilli())/1000, help)
	}
}

func (e emitter) node(n *report.Node) {
	e.with("name", n.Name).with("program", n.Program).with("version", n.Version).gauge("info", 1, "The node's name and version.")
	for _, level := range []report.Level{report.Warning, report.Critical} {
		found := count(n.Health.Problems, func(p report.Problem) bool { return p.Level == level })
		e.with("level", string(level)).gauge("problems", float64(found), "Problems that the status page shows.")
	}
	e.flag("config_in_force", n.Config.Error == "", "1 if the configuration files on disk are the ones in force.")

	e.counter("products_refused", refused(n), "Products refused as too large, invalid or without room.")
	const filtered = "Products turned away by acceptpatt, or kept from a client by a rule (once for each client)."
	e.with("by", "acceptpatt").counter("products_filtered", n.Filtered, filtered)
	e.with("by", "rule").counter("products_filtered", n.Server.Filtered, filtered)

	e.gauge("inbox_waiting_files", float64(n.Inbox.Waiting), "Files in the inbox that are not stored yet.")
	e.counter("inbox_taken_files", n.Inbox.Taken, "Files taken from the inbox.")
	e.counter("inbox_set_aside_files", n.Inbox.SetAside, "Files in the inbox that were refused and set aside.")
}

func (e emitter) spool(s *report.Spool) {
	e.counter("products_stored", s.Stored, "Products stored in the spool.")
	e.counter("stored_bytes", s.StoredBytes, "Bytes of the products stored.")
	e.send(prometheus.CounterValue, "delay_seconds_total", s.DelaySecs, "Sum of the stored products' ages on arrival.")
	e.counter("products_duplicate", s.Duplicates, "Products dropped because the node already had them.")
	e.counter("products_evicted", s.Evicted, "Products that left the spool undelivered.")
	e.counter("products_damaged", s.Damaged, "Products whose records in the spool failed a checksum.")

	e.gauge("spool_used_bytes", float64(s.Used), "Bytes in the spool, plain files included.")
	e.gauge("spool_limit_bytes", float64(s.Limit), "The spool's limit, after allowing for free space.")
	e.gauge("spool_keys", float64(s.Keys), "Keys that have a current value.")
	e.flag("spool_full", s.Full, "1 while new products are refused or held up.")
	e.flag("spool_failing", s.Error != "", "1 if the last write or sync failed.")
	e.timestamp("spool_oldest", s.Oldest, "When the oldest product in the spool arrived.")
	e.timestamp("spool_newest", s.Newest, "When the newest product in the spool arrived.")
	if s.CoverSecs != nil {
		e.gauge("spool_cover_seconds", *s.CoverSecs, "The longest outage that the spool can bridge at the present rate.")
	}
}

func (e emitter) channel(c report.Channel) {
	e.flag("channel_joined", c.Error == "", "1 if the channel's socket is open and its group joined.")
	e.timestamp("channel_last_frame", c.LastFrame, "When the channel's last frame arrived.")
	e.counter("frames_received", c.Frames, "Frames received.")
	e.counter("frames_received_bytes", c.Bytes, "Bytes of the frames received.")
	e.counter("frames_bad", c.BadFrames, "Datagrams that were not valid frames.")
	e.counter("frames_lost", c.FramesLost, "Frames that never reached this host.")
	e.counter("frames_kernel_dropped", c.KernelDrops, "Frames that the kernel dropped because the socket's buffer was full.")
	e.counter("channel_products", c.Products, "Products put together from the channel's frames.")
	e.counter("channel_incomplete_products", c.Incomplete, "Products given up for want of a frame.")
	e.counter("channel_dropped_products", c.Dropped, "Whole products that were too large, or that the spool could not take.")
	e.counter("channel_recovered_products", c.Recovered, "Incomplete products that a retransmission made good.")
}

// peers gives each configured peer its own series, and sums the discovered ones.
func (e emitter) peers(peers []report.Peer) {
	type total struct {
		connected             float64
		products, bytes, lost uint64
	}
	totals := map[string]total{}
	for _, p := range peers {
		label := p.Address
		if p.Discovered {
			label = "discovered"
		}
		t := totals[label]
		if p.State == report.Connected {
			t.connected++
		}
		totals[label] = total{t.connected, t.products + p.Products, t.bytes + p.Bytes, t.lost + p.Lost}
	}
	for label, t := range totals {
		e := e.with("peer", label)
		e.gauge("peer_connections", t.connected, "Working connections to the peer.")
		e.counter("peer_products", t.products, "Products exchanged with the peer.")
		e.counter("peer_bytes", t.bytes, "Bytes exchanged with the peer.")
		e.counter("peer_lost_products", t.lost, "Products in the gaps that the peer announced.")
	}
}

func (e emitter) server(s *report.Server) {
	e.counter("sent_bytes", s.SentBytes, "Bytes sent to clients.")
	e.counter("connections_rejected", s.Rejected, "Connections that were turned away.")
	for _, state := range []report.State{report.Connected, report.Waiting} {
		clients := count(s.Clients, func(c report.Client) bool { return c.State == state })
		e.with("state", string(state)).gauge("clients", float64(clients), "Client queues.")
	}
	var lagSecs float64
	var lagBytes int64
	var lossSecs []float64
	for _, c := range s.Clients {
		lagSecs, lagBytes = max(lagSecs, c.Backlog.Secs), max(lagBytes, c.Backlog.Bytes)
		if c.LossSecs != nil {
			lossSecs = append(lossSecs, *c.LossSecs)
		}
	}
	e.gauge("client_max_lag_seconds", lagSecs, "How far the slowest client is behind, in time.")
	e.gauge("client_max_lag_bytes", float64(lagBytes), "How far the slowest client is behind, in bytes.")
	if len(lossSecs) > 0 {
		e.gauge("client_min_time_to_loss_seconds", slices.Min(lossSecs), "The least time that any client could stall without losing a product.")
	}
}

func (e emitter) sink(s report.Sink) {
	e.flag("sink_failing", s.State == report.Failing, "1 while the action, filter or file writer is failing.")
	e.gauge("sink_lag_seconds", s.Backlog.Secs, "How far it is behind the newest product.")
	e.counter("sink_done_products", s.Done, "Products that it has handled.")
	e.counter("sink_set_aside_products", s.SetAside, "Products that it gave up on.")
	e.counter("sink_lost_products", s.Lost, "Products that left the spool before it had them.")
}
