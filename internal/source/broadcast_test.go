package source

import (
	"testing"

	"example.com/nbspd/feed"
	"example.com/nbspd/feed/sbn"
)

func TestHeardQueueIsBoundedAndAHugeProductDoesNotFillIt(t *testing.T) {
	sized := func(body []byte) heard { return heard{Product: sbn.Product{Product: feed.Product{Body: body}}} }
	q, megabyte := newHeardQueue(), make([]byte, 1<<20)
	if !q.put(sized(make([]byte, 2*heardLimit))) {
		t.Fatal("an empty queue refused a huge product")
	}
	taken := 0
	for q.put(sized(megabyte)) && taken <= heardLimit>>20 {
		taken++
	}
	if want := heardLimit >> 20 * 3 / 4; taken != want {
		t.Errorf("%d products of 1 MiB fit behind it, want %d", taken, want)
	}
	<-q.ready
	if got := len(q.take(nil)); got != taken+1 || !q.put(sized(megabyte)) {
		t.Errorf("took %d products, want %d, and then room for more", got, taken+1)
	}
}
