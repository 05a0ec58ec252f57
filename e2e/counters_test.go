package e2e

import (
	"bytes"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"example.com/nbspd/internal/need"
	"example.com/nbspd/internal/report"
	"example.com/nbspd/internal/rig"
)

var lossMetrics = map[report.Cause]string{
	report.FrameLoss:   "nbspd_frames_lost_total",
	report.KernelDrop:  "nbspd_frames_kernel_dropped_total",
	report.UpstreamGap: "nbspd_peer_lost_products_total",
	report.Duplicate:   "nbspd_products_duplicate_total",
	report.Filtered:    "nbspd_products_filtered_total",
	report.Refused:     "nbspd_products_refused_total",
	report.Evicted:     "nbspd_products_evicted_total",
	report.Damaged:     "nbspd_products_damaged_total",
}

// fetchPage returns the status and the body of a path on a node's status page.
func fetchPage(t testing.TB, node *rig.Node, path string) (int, string) {
	t.Helper()
	return fetchURL(t, "http://"+node.HTTP()+path)
}

func fetchURL(t testing.TB, url string) (int, string) {
	t.Helper()
	response, err := http.Get(url)
	rig.Must(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	rig.Must(t, err)
	return response.StatusCode, string(body)
}

// lossesInMetrics returns the counters of lossMetrics that are not zero.
func lossesInMetrics(t *testing.T, node *rig.Node) map[report.Cause]uint64 {
	_, metrics := fetchPage(t, node, "/metrics")
	losses := map[report.Cause]uint64{}
	for line := range strings.Lines(metrics) {
		fields := strings.Fields(line)
		for cause, name := range lossMetrics {
			if value, _ := strconv.ParseFloat(fields[len(fields)-1], 64); strings.HasPrefix(line, name) && value > 0 {
				losses[cause] += uint64(value)
			}
		}
	}
	return losses
}

// expectLoss requires that one counter, and no other, has moved, in /metrics and in the status alike.
func expectLoss(t *testing.T, node *rig.Node, cause report.Cause, count uint64) {
	t.Helper()
	need.Eventually(t, "the count of "+string(cause), func() bool { return lossesInMetrics(t, node)[cause] >= count })
	inStatus := map[report.Cause]uint64{}
	for _, loss := range node.Status().Losses {
		if loss.Count > 0 {
			inStatus[loss.Cause] = loss.Count
		}
	}
	want := map[report.Cause]uint64{cause: count}
	if inMetrics := lossesInMetrics(t, node); !maps.Equal(inMetrics, want) || !maps.Equal(inStatus, want) {
		t.Errorf("/metrics has %v and the status %v, want %v", inMetrics, inStatus, want)
	}
}

// writeSmall broadcasts products of one frame each, and does not wait for the master.
func (d *dish) writeSmall(count int) {
	for _, p := range syntheticProducts(d.sent+1, 3000, count) {
		d.write(d.frames(p, 0)...)
	}
}

func insertText(t *testing.T, node *rig.Node, text string) rig.Result {
	return rig.Exec(t, rig.WithInput(node.CtlCommand("insert", "-"), strings.NewReader(text)))
}

func TestEachLossHasItsOwnCounter(t *testing.T) {
	t.Parallel()
	const (
		discussion = "FXUS61 KBOX 011200\r\r\nAFDBOX\r\r\nSnow ends by noon.\r\r\n"
		warning    = "WFUS54 KOUN 011201\r\r\nTOROUN\r\r\nTake cover now.\r\r\n"
	)

	t.Run("frame loss", func(t *testing.T) {
		d := newDish(t)
		d.writeSmall(1)
		d.encoder.Sequence++
		d.writeSmall(1)
		d.master.WaitSeq(2)
		expectLoss(t, d.master, report.FrameLoss, 1)
	})

	t.Run("kernel drop", func(t *testing.T) {
		if runtime.GOOS != "linux" {
			need.Missing(t, "Linux, which counts a socket's drops")
		}
		d := newDish(t, "udprcvsize=65536")
		d.writeSmall(1)
		d.master.WaitSeq(1)
		d.master.Pause()
		d.writeSmall(200)
		d.master.Resume()
		// Only a frame that follows the drops could make them look like a gap too.
		d.await("the frames to be read or dropped", func(c report.Channel) bool { return c.Frames+c.KernelDrops == d.sent })
		d.writeSmall(1)
		status := d.master.WaitStatus("every product stored or dropped", func(n report.Node) bool {
			return n.Spool.Stored+n.Channels[0].KernelDrops == d.sent
		})
		expectLoss(t, d.master, report.KernelDrop, d.sent-status.Spool.Stored)
	})

	t.Run("duplicate", func(t *testing.T) {
		master := rig.Master(t)
		insertText(t, master, discussion)
		insertText(t, master, discussion)
		expectLoss(t, master, report.Duplicate, 1)
	})

	t.Run("filtered by a rule", func(t *testing.T) {
		master := rig.NewMaster(t).WriteConfig("netfilter.conf", "[warnings]\nclients = *\nrule = allow awips=^tor\n").Start()
		slave := rig.Slave(t, master.Address())
		master.WaitClients(1)
		insertText(t, master, discussion)
		insertText(t, master, warning)
		slave.WaitSeq(1)
		expectLoss(t, master, report.Filtered, 1)
	})

	t.Run("filtered by acceptpatt", func(t *testing.T) {
		d := newDish(t, "acceptpatt=^none_such")
		d.writeSmall(1)
		expectLoss(t, d.master, report.Filtered, 1)
	})

	t.Run("refused from the broadcast", func(t *testing.T) {
		d := newDish(t, "max_product_size=1kB")
		d.writeSmall(1)
		expectLoss(t, d.master, report.Refused, 1)
	})

	t.Run("refused by a full spool", func(t *testing.T) {
		master := rig.Master(t, "feature(spooltype)=2", "spool_memory_size=8MB", "spool_retain_mode=drop_new")
		slave := rig.Slave(t, master.Address())
		master.WaitClients(1)
		slave.Stop()
		insertText(t, master, strings.Repeat("a", 5e6))
		insertText(t, master, strings.Repeat("b", 5e6))
		expectLoss(t, master, report.Refused, 1)
		expectHealth(t, master, http.StatusServiceUnavailable, "The spool is full")
	})

	t.Run("refused by the inbox", func(t *testing.T) {
		master := rig.Master(t, "max_product_size=1kB")
		master.Drop("large", []byte(strings.Repeat(discussion, 100)))
		expectLoss(t, master, report.Refused, 1)
	})

	t.Run("evicted", func(t *testing.T) {
		master := rig.Master(t, "feature(spooltype)=2", "spool_memory_size=8MB")
		slave := rig.Slave(t, master.Address())
		insertText(t, master, discussion)
		slave.WaitSeq(1)
		master.WaitStatus("the acknowledgement", func(n report.Node) bool { return n.Server.Clients[0].Seq == 1 })
		slave.Stop()
		// The spool has room for only one of these.
		insertText(t, master, strings.Repeat("a", 5e6))
		insertText(t, master, strings.Repeat("b", 5e6))
		slave.Start().WaitSeq(2)
		expectLoss(t, master, report.Evicted, 1)
		expectLoss(t, slave, report.UpstreamGap, 1)
	})

	t.Run("damaged", func(t *testing.T) {
		master := rig.Master(t, "spool_files=0")
		insertText(t, master, discussion)
		insertText(t, master, warning)
		spoilText(t, master.Path("log"), "Snow")
		rig.Slave(t, master.Address(), rig.Eager...).WaitSeq(1)
		expectLoss(t, master, report.Damaged, 1)
	})
}

// spoilText overwrites the first byte of text in the file under dir that holds it.
func spoilText(t *testing.T, dir, text string) {
	for _, name := range rig.FileNames(t, dir) {
		file, err := os.OpenFile(filepath.Join(dir, name), os.O_RDWR, 0)
		rig.Must(t, err)
		defer file.Close()
		content, err := io.ReadAll(io.LimitReader(file, 1<<20))
		rig.Must(t, err)
		if at := bytes.Index(content, []byte(text)); at >= 0 {
			_, err = file.WriteAt([]byte{0}, int64(at))
			rig.Must(t, err)
			return
		}
	}
	t.Fatalf("no file under %s holds %q", dir, text)
}

// expectHealth waits for a verdict of /healthz, which nbspctl must share.
func expectHealth(t *testing.T, node *rig.Node, code int, says string) {
	t.Helper()
	need.Eventually(t, "/healthz to say "+says, func() bool {
		got, text := fetchPage(t, node, "/healthz")
		return got == code && strings.Contains(text, says)
	})
	result := node.TryCtl("status", "--check")
	if (result.Code == 0) != (code == http.StatusOK) || !strings.Contains(result.Stdout, says) {
		t.Errorf("/healthz says %q, and nbspctl status --check: %+v", says, result)
	}
}

func TestHealthCheck(t *testing.T) {
	t.Parallel()
	master := rig.Master(t, "health_silence_secs=1")
	slave := rig.Slave(t, master.Address(), rig.Eager...)
	expectHealth(t, master, http.StatusServiceUnavailable, "No new product")
	expectHealth(t, slave, http.StatusOK, "waiting for the first product")
	master.Stop()
	expectHealth(t, slave, http.StatusServiceUnavailable, "No connection to master")
	master.Start()
	insertText(t, master, "news")
	expectHealth(t, slave, http.StatusOK, "All is well")

	second := rig.Master(t, "httpd_listen="+master.HTTP())
	if problems := second.Status().Health.Problems; !slices.ContainsFunc(problems, func(p report.Problem) bool {
		return p.Level == report.Warning && strings.Contains(p.Remedy, "httpd_listen")
	}) {
		t.Errorf("a node whose page's port is busy has the problems %+v", problems)
	}
}
