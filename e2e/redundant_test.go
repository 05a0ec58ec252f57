package e2e

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"example.com/nbspd/conf"
	"example.com/nbspd/feed"
	"example.com/nbspd/feed/client"
	"example.com/nbspd/feed/sbn"
	"example.com/nbspd/feed/wire"
	"example.com/nbspd/internal/peers"
	"example.com/nbspd/internal/report"
	"example.com/nbspd/internal/rig"
	"example.com/nbspd/internal/source"
	"example.com/nbspd/spool"
)

// A sky sends one broadcast to two dishes. Each misses a frame of every third
// product, and never of the same one as the other.
type sky struct {
	east, west *dish
	encoder    sbn.Encoder
	sent       int
	whole      map[*dish]uint64
	union      []string // the sums of the products that a dish got whole
}

// newSky starts two masters that keep no queue for a slave that has gone.
func newSky(t *testing.T) *sky {
	const noWindow = "client_reconnect_wait_sleep_retry=0"
	return &sky{east: newDish(t, noWindow), west: newDish(t, noWindow), whole: map[*dish]uint64{}}
}

// broadcast sends a few products of three frames, and waits until the dishes that are up have them.
func (s *sky) broadcast(up ...*dish) {
	for range 9 {
		s.sent++
		body := numberedBulletin("AFDBOX", s.sent, 2*sbn.BlockSize)
		unlucky := []*dish{s.east, s.west, nil}[s.sent%3]
		block := 0
		for frame := range s.encoder.Frames(body, feed.SBN{Number: uint32(s.sent)}, 0) {
			for _, d := range up {
				if d != unlucky || block != s.sent/3%3 {
					d.write(frame)
				}
			}
			block++
		}
		lucky := slices.DeleteFunc(slices.Clone(up), func(d *dish) bool { return d == unlucky })
		for _, d := range lucky {
			s.whole[d]++
		}
		if len(lucky) > 0 {
			s.union = append(s.union, rig.Sum(body))
		}
	}
	for _, d := range up {
		d.master.WaitSeq(s.whole[d])
	}
}

func TestTwoDishesGiveTheUnion(t *testing.T) {
	t.Parallel()
	s := newSky(t)
	east, west := s.east, s.west
	slave := rig.NewSlave(t, rig.Eager...)
	slave.Masters = []string{east.master.Address(), west.master.Address()}
	slave.Start()
	s.broadcast(east, west)
	checkHolds(t, slave, s.union...)

	east.master.Kill()
	s.broadcast(west)
	checkHolds(t, slave, s.union...)
	east.master.Start()

	// West dies holding products that only it has, and that the slave has not fetched.
	slave.Stop()
	s.broadcast(east, west)
	west.master.Kill()
	slave.Start()
	s.broadcast(east)
	west.master.Start()
	s.broadcast(east, west)
	checkHolds(t, slave, s.union...)
	for _, master := range waitMasters(slave, report.Connected, report.Connected) {
		if master.Gaps != 0 {
			t.Errorf("%s reported %d gaps", master.Address, master.Gaps)
		}
	}
}

// A clockedSlave is the spool and the sessions of a slave, in this process, so
// that its clock can be moved.
type clockedSlave struct {
	*spool.Spool
	ahead atomic.Int64
	stop  func()
}

func (s *clockedSlave) start(t *testing.T, dir string, masters ...string) {
	settings, err := conf.Load(conf.Nbspslave, "", append([]string{"spool_min_free=16MB"}, rig.Eager...))
	rig.Must(t, err)
	log := hclog.NewNullLogger()
	s.Spool, err = spool.Open(spool.Options{
		Dir: dir, Settings: settings.Spool, Origin: "slave", Log: log,
		Now: func() time.Time { return time.Now().Add(time.Duration(s.ahead.Load())) },
	})
	rig.Must(t, err)
	var targets []peers.Target
	for _, address := range masters {
		upstream := &source.Upstream{Log: log, Spool: s.Spool, Name: "slave", Queue: "slave", Source: address, Slave: settings.Slave}
		connect := func(ctx context.Context) (*wire.Conn, error) { return client.New(address).Connect(ctx, wire.Hello{}) }
		targets = append(targets, peers.Target{Address: address, Session: func(ctx context.Context, link *peers.Link) error {
			return upstream.Session(ctx, link, connect)
		}})
	}
	set := peers.NewSet(log, settings.Retry)
	set.Update(settings.Retry, targets)

	stopSpool, stopSessions := runUntilStopped(t, s.Run), runUntilStopped(t, set.Run)
	s.stop = sync.OnceFunc(func() {
		stopSessions()
		stopSpool()
		rig.Must(t, s.Close())
	})
	t.Cleanup(s.stop)
}

func runUntilStopped(t *testing.T, run func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- run(ctx) }()
	return func() {
		cancel()
		rig.Must(t, <-done)
	}
}

// catchUp waits until the slave has dealt with all that a dish has.
func (s *clockedSlave) catchUp(t *testing.T, source string, seq uint64) {
	rig.Eventually(t, "the slave to catch up with "+source, func() bool { return s.Upstream(source, 0).Seq == seq })
}

func TestDishThatWasAwayForHours(t *testing.T) {
	t.Parallel()
	s := newSky(t)
	east, westLink := s.east.master.Address(), rig.NewProxy(t, s.west.master.Address())
	dir, slave := rig.TempDir(t), new(clockedSlave)
	slave.start(t, dir, east, westLink.Address())
	s.broadcast(s.east, s.west)
	slave.catchUp(t, westLink.Address(), s.whole[s.west])

	// West goes on receiving, out of the slave's reach.
	westLink.Refuse()
	for hour := range 23 {
		s.broadcast(s.east, s.west)
		slave.catchUp(t, east, s.whole[s.east])
		slave.ahead.Add(int64(time.Hour))
		if hour == 12 {
			slave.stop()
			slave.start(t, dir, east, westLink.Address())
		}
	}
	s.east.master.Kill()
	westLink.Restore()
	slave.catchUp(t, westLink.Address(), s.whole[s.west])

	var got []string
	reader := slave.NewReader(slave.Oldest(), nil)
	defer reader.Close()
	for reader.Position().Seq < slave.Newest().Seq {
		batch, err := reader.Read()
		rig.Must(t, err)
		for _, p := range batch.Products {
			got = append(got, rig.Sum(p.Body))
		}
	}
	if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(s.union))) {
		t.Errorf("the slave has %d products, want the %d of the union, once each", len(got), len(s.union))
	}
}
