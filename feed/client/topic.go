package client

import (
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"strings"

	"example.com/nbspd/feed"
)

// A Topic is a family of keys with values of one type. Key k is stored as
// "name/k", and values and changes as JSON.
type Topic[K ~string, V any] struct {
	prefix   string
	updaters map[string]func(value *V, change []byte) error
}

// NewTopic returns the topic of that name.
func NewTopic[K ~string, V any](name string) *Topic[K, V] {
	return &Topic[K, V]{prefix: name + "/", updaters: map[string]func(*V, []byte) error{}}
}

// Set returns the sample that gives key a value, to be published.
func (t *Topic[K, V]) Set(key K, value V) (feed.Product, error) {
	body, err := json.Marshal(value)
	return Keyed(t.prefix+string(key), body), err
}

// Remove returns the sample that withdraws key.
func (t *Topic[K, V]) Remove(key K) feed.Product { return Removal(t.prefix + string(key)) }

// A Tag is one kind of partial update of a topic, with changes of type C.
type Tag[K ~string, C any] struct{ prefix, name string }

// NewTag registers how the topic's readers apply changes with that tag. Call
// it before reading.
func NewTag[K ~string, V, C any](t *Topic[K, V], name string, apply func(value *V, change C)) Tag[K, C] {
	t.updaters[name] = func(value *V, body []byte) error {
		var change C
		if err := json.Unmarshal(body, &change); err != nil {
			return err
		}
		apply(value, change)
		return nil
	}
	return Tag[K, C]{t.prefix, name}
}

// Change returns the sample that changes the value of key.
func (t Tag[K, C]) Change(key K, change C) (feed.Product, error) {
	body, err := json.Marshal(change)
	return Partial(t.prefix+string(key), t.name, body), err
}

// A Reading is a sample of a topic, with its key's value after it.
type Reading[K ~string, V any] struct {
	Key K
	// Value is zero, and Exists false, after a Remove, and after a partial
	// update of a value that the reader has not seen.
	Value  V
	Exists bool
	Sample *Sample
}

// Read subscribes to the topic. Its errors are those of [Subscription.Samples],
// and one for each body that is not of the topic's type, after which it goes on.
func (t *Topic[K, V]) Read(ctx context.Context, c *Client, from Start) iter.Seq2[Reading[K, V], error] {
	return func(yield func(Reading[K, V], error) bool) {
		values := map[K]V{}
		for sample, err := range c.Subscribe(Request{Match: t.terms(), From: from}).Samples(ctx) {
			reading := Reading[K, V]{Sample: sample}
			if err == nil {
				// Terms ignore case, and keys do not.
				key, ours := strings.CutPrefix(sample.Key, t.prefix)
				if !ours {
					continue
				}
				reading.Key = K(key)
				if err = t.apply(values, reading.Key, &sample.Product); err != nil {
					err = fmt.Errorf("the value of %q: %w", sample.Key, err)
				}
				reading.Value, reading.Exists = values[reading.Key]
			}
			if !yield(reading, err) {
				return
			}
		}
	}
}

// terms matches the topic's keys. Every character is escaped, so none can end the term.
func (t *Topic[K, V]) terms() string {
	terms := []byte("key=^")
	for _, r := range t.prefix {
		terms = fmt.Appendf(terms, `\x{%x}`, r)
	}
	return string(terms)
}

func (t *Topic[K, V]) apply(values map[K]V, key K, p *feed.Product) (err error) {
	value, exists := values[key]
	switch update := t.updaters[p.Tag]; {
	case p.Event == feed.Remove:
		delete(values, key)
		return nil
	case p.IsWhole():
		value = *new(V)
		err = json.Unmarshal(p.Body, &value)
	case exists && update != nil:
		err = update(&value, p.Body)
	default:
		return nil
	}
	if err == nil {
		values[key] = value
	}
	return err
}
