package natsfeed

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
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

// EnsureStreams creates the streams that are missing; one that exists is its
// operator's, and is left as it is. It returns the size of the largest message
// that both take.
func (c *Conn) EnsureStreams(limits Limits) (maxMessage int, err error) {
	config := jetstream.StreamConfig{
		Replicas:    c.replicas,
		MaxAge:      cmp.Or(limits.MaxAge, defaultMaxAge),
		MaxBytes:    limits.MaxSize,
		AllowDirect: true,
	}
	config.Duplicates = min(duplicateWindow, config.MaxAge)
	if c.replicas == 0 && c.nats.ConnectedClusterName() != "" {
		config.Replicas = 3
	}
	maxMessage = c.MaxPayload()
	// A slave that finds the first stream can count on the second.
	for _, names := range [][2]string{{c.PartStream, c.partPrefix}, {c.Stream, c.prefix}} {
		config.Name, config.Subjects = names[0], []string{names[1] + ".>"}
		stream, err := c.JetStream.Stream(c.life, config.Name)
		if errors.Is(err, jetstream.ErrStreamNotFound) {
			stream, err = c.JetStream.CreateStream(c.life, config)
		}
		if err != nil {
			return 0, c.Blame(fmt.Errorf("stream %s: %w; check that JetStream is on, with room and servers enough for %d replicas", config.Name, err, max(1, config.Replicas)))
		}
		if size := int(stream.CachedInfo().Config.MaxMsgSize); size > 0 {
			maxMessage = min(maxMessage, size)
		}
	}
	return maxMessage, nil
}

// MaxPayload returns the size of the largest message that the server takes.
func (c *Conn) MaxPayload() int { return int(c.nats.MaxPayload()) }
