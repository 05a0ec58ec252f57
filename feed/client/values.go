package client

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"example.com/nbspd/feed"
	"example.com/nbspd/feed/wire"
)

// An Updater returns a value with a change applied. It may reuse value, but
// must not keep change.
type Updater func(value, change []byte) []byte

// TagAppend is the tag of the built-in updater, which adds the change to the end of the value.
const TagAppend = "append"

// Values follows the current value of each key that it is shown. It keeps a
// copy of them all, so subscribe only to the keys that you need.
type Values struct {
	updaters map[string]Updater
	values   map[string][]byte
}

// NewValues returns an empty set of values that knows [TagAppend].
func NewValues() *Values {
	appendChange := func(value, change []byte) []byte { return append(value, change...) }
	return &Values{updaters: map[string]Updater{TagAppend: appendChange}, values: map[string][]byte{}}
}

// Register sets the updater for partial updates with that tag.
func (v *Values) Register(tag string, update Updater) { v.updaters[tag] = update }

// Apply returns the value of p's key after p, and whether there is one. A
// partial update with no updater for its tag, or no value to apply it to,
// changes nothing.
func (v *Values) Apply(p *feed.Product) ([]byte, bool) {
	value, ok := v.values[p.Key]
	switch update := v.updaters[p.Tag]; {
	case p.Event == feed.Remove:
		delete(v.values, p.Key)
	case p.IsWhole():
		v.values[p.Key] = bytes.Clone(p.Body)
	case ok && update != nil:
		v.values[p.Key] = update(value, p.Body)
	}
	return v.Get(p.Key)
}

// Get returns the current value of a key.
func (v *Values) Get(key string) ([]byte, bool) {
	value, ok := v.values[key]
	return value, ok
}

// ErrNoValue means that a key was never set, was removed, or has left the spool.
var ErrNoValue = errors.New("the key has no current value")

// Get returns the current value of a key, with the built-in updater applied.
// For others, subscribe to the key from [Latest].
func (c *Client) Get(ctx context.Context, key string) ([]byte, error) {
	values := NewValues()
	if err := c.snapshot(ctx, Request{Keys: []string{key}}, func(p *feed.Product) { values.Apply(p) }); err != nil {
		return nil, err
	}
	if value, ok := values.Get(key); ok {
		return value, nil
	}
	return nil, ErrNoValue
}

// Lookup returns the sample that last set the value of a key, without its body.
func (c *Client) Lookup(ctx context.Context, key string) (value feed.Product, err error) {
	err = c.snapshot(ctx, Request{Keys: []string{key}, NoBodies: true}, func(p *feed.Product) {
		if p.IsWhole() {
			value = *p
		} else if p.Event == feed.Remove {
			value = feed.Product{}
		}
	})
	if err == nil && value.Key == "" {
		err = ErrNoValue
	}
	return value, err
}

// snapshot calls each for the samples that make up the current values of a request's keys.
func (c *Client) snapshot(ctx context.Context, request Request, each func(*feed.Product)) error {
	ctx, finish := context.WithCancelCause(ctx)
	defer finish(nil)
	request.From = Latest()
	request.OnHeartbeat = func(h wire.Heartbeat) {
		if !h.Snapshot {
			finish(errStopped)
		}
	}
	request.OnDisconnect = func(err error) error {
		if errors.Is(err, wire.ErrChecksum) {
			return fmt.Errorf("the value arrived damaged (nbspctl verify checks the node's copy): %w", err)
		}
		return err
	}
	for sample, err := range c.Subscribe(request).Samples(ctx) {
		if errors.Is(err, errStopped) {
			break
		} else if err != nil {
			return err
		}
		each(&sample.Product)
	}
	return nil
}
