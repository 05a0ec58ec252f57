package natsfeed

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"example.com/nbspd/conf"
)

const (
	defaultStream = "NBSP"
	defaultMaxAge = 24 * time.Hour
	// duplicateWindow is how far apart two masters may publish a product and
	// leave one copy. The servers keep that long's identities in memory.
	duplicateWindow = time.Hour
	maxReplicas     = 5
)

// A Layout names the two streams of a feed. The first has exactly one message
// for each product, so its sequence numbers count products. The second has the
// bodies that are too large for a message.
type Layout struct {
	Stream, PartStream string
	prefix, partPrefix string
	replicas           int // 0: as suits the cluster
}

var (
	namePattern    = regexp.MustCompile(`^[\w-]{1,100}$`)
	subjectPattern = regexp.MustCompile(`^[\w-]+(\.[\w-]+)*$`)
)

// NewLayout checks the options of a nats:// URL, without connecting.
func NewLayout(cluster conf.NATS) (Layout, error) {
	stream := cmp.Or(cluster.Stream, defaultStream)
	prefix := cmp.Or(cluster.Subject, strings.ToLower(stream))
	replicas, err := strconv.Atoi(cmp.Or(cluster.Replicas, "0"))
	switch {
	case !namePattern.MatchString(stream), cluster.Group != "" && !namePattern.MatchString(cluster.Group):
		err = errors.New("write the names of stream and group with letters, digits, - and _ only")
	case !subjectPattern.MatchString(prefix):
		err = errors.New("write subject as words with dots between, such as wx.noaaport, and no wildcard")
	case err != nil || cluster.Replicas != "" && (replicas < 1 || replicas > maxReplicas):
		err = fmt.Errorf("replicas is a number from 1 to %d", maxReplicas)
	case cluster.TLS != "" && cluster.TLS != "0" && cluster.TLS != "1":
		err = errors.New("write tls=1 to insist on TLS")
	case (cluster.Cert == "") != (cluster.Key == ""):
		err = errors.New("give both cert and key, or neither")
	}
	return Layout{stream, stream + "_PARTS", prefix, prefix + "_parts", replicas}, err
}

// Limits bound each stream that has to be created. The oldest messages give way.
type Limits struct {
	MaxAge  time.Duration // 0: a day
	MaxSize int64         // bytes; 0: whatever the servers allow
}

// MinStreamSize is the lowest MaxSize, which leaves room for a few messages.
const MinStreamSize = 8 << 20

// A room is what the streams take, in bytes.
type room struct {
	message int   // the largest that both take
	parts   int64 // all of the second stream; not above 0 if it has no limit
}

// ensureStreams creates the streams that are missing. One that exists is its
// operator's, and is left as it is.
func (c *Conn) ensureStreams(limits Limits) (room, error) {
	// A slave that finds the first stream can count on the second.
	parts, err := c.ensureStream(c.PartStream, c.partPrefix, limits)
	if err != nil {
		return room{}, err
	}
	products, err := c.ensureStream(c.Stream, c.prefix, limits)
	r := room{message: c.MaxPayload(), parts: parts.MaxBytes}
	for _, size := range []int32{parts.MaxMsgSize, products.MaxMsgSize} {
		if size > 0 {
			r.message = min(r.message, int(size))
		}
	}
	return r, err
}

func (c *Conn) ensureStream(name, prefix string, limits Limits) (jetstream.StreamConfig, error) {
	config := jetstream.StreamConfig{
		Name:        name,
		Subjects:    []string{prefix + ".>"},
		Replicas:    c.replicas,
		MaxAge:      cmp.Or(limits.MaxAge, defaultMaxAge),
		MaxBytes:    limits.MaxSize,
		AllowDirect: true,
	}
	config.Duplicates = min(duplicateWindow, config.MaxAge)
	if c.replicas == 0 && c.nats.ConnectedClusterName() != "" {
		config.Replicas = 3
	}
	stream, err := c.JetStream.Stream(c.life, name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		stream, err = c.JetStream.CreateStream(c.life, config)
	}
	if err != nil {
		return config, c.Blame(fmt.Errorf("stream %s: %w; check that JetStream is on, with room and servers enough for %d replicas", name, err, max(1, config.Replicas)))
	}
	if found := stream.CachedInfo().Config; !slices.Contains(found.Subjects, config.Subjects[0]) {
		return config, fmt.Errorf("stream %s takes the subjects %v and not %s; set the URL's stream or subject", name, found.Subjects, config.Subjects[0])
	}
	return stream.CachedInfo().Config, nil
}

// MaxPayload returns the size of the largest message that the server takes.
func (c *Conn) MaxPayload() int { return int(c.nats.MaxPayload()) }
