package client_test

import (
	"errors"
	"fmt"
	"strconv"
	"testing"

	"pgregory.net/rapid"

	"example.com/nbspd/feed"
	"example.com/nbspd/feed/client"
	"example.com/nbspd/internal/inprocess"
	"example.com/nbspd/internal/rig"
)

// After any history, the node and a reader that saw it all agree with a plain model.
func TestCurrentValues(t *testing.T) {
	node := inprocess.Master(t, "feature(spooltype)=2")
	runs := 0
	rapid.Check(t, func(r *rapid.T) {
		runs++
		key, reader := strconv.Itoa(runs), client.NewValues()
		var history []feed.Product
		want, exists := "", false
		for i, step := range rapid.SliceOfN(rapid.SampledFrom([]string{"set", "empty", "append", "unknown", "remove"}), 0, 8).Draw(r, "steps") {
			text := strconv.Itoa(i)
			p := client.Partial(key, step, []byte(text))
			switch {
			case step == "set":
				p, want, exists = keyed(key, text), text, true
			case step == "empty":
				p, want, exists = keyed(key, ""), "", true
			case step == "remove":
				p, want, exists = client.Removal(key), "", false
			case step == "append" && exists:
				want += text
			}
			history = append(history, p)
			if got, ok := reader.Apply(&p); string(got) != want || ok != exists {
				r.Fatalf("the reader has %q, %v; want %q, %v", got, ok, want, exists)
			}
		}
		publish(t, node, history...)
		got, err := node.Local().Get(patient(t), key)
		_, lookupErr := node.Local().Lookup(patient(t), key)
		for _, err := range []error{err, lookupErr} {
			if string(got) != want || exists && err != nil || !exists && !errors.Is(err, client.ErrNoValue) {
				r.Fatalf("the node has %q, %v; want %q, %v", got, err, want, exists)
			}
		}
	})
}

func TestATopicReadsOnlyItsOwnKeysAndOutlivesABadValue(t *testing.T) {
	node := inprocess.Master(t)
	for _, name := range []string{"plain", `a "b".* \d`, "new\nline\r", "#é\u00a0'"} {
		topic := client.NewTopic[string, int](name)
		add := client.NewTag(topic, "add", func(value *int, n int) { *value += n })
		set, _ := topic.Set("k", 1)
		change, _ := add.Change("k", 2)
		orphan, _ := add.Change("none", 2)
		publish(t, node, keyed("PLAIN/k", "7"), keyed(name+"x/k", "7"), set, keyed(name+"/k", "not JSON"),
			client.Partial(name+"/k", "unknown", []byte("5")), orphan, change, topic.Remove("k"))
		got := ""
		for reading, err := range topic.Read(patient(t), node.Local(), client.Oldest()) {
			if reading.Sample == nil {
				rig.Must(t, err)
			}
			if got += fmt.Sprintf("%s=%d,%v,%v ", reading.Key, reading.Value, reading.Exists, err != nil); reading.Sample.Event == feed.Remove {
				break
			}
		}
		if want := "k=1,true,false k=1,true,true k=1,true,false none=0,false,false k=3,true,false k=0,false,false "; got != want {
			t.Errorf("%q:\n got %s\nwant %s", name, got, want)
		}
	}
}
