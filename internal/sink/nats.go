package sink

import (
	"context"
	"errors"

	"example.com/nbspd/conf"
	"example.com/nbspd/feed"
	"example.com/nbspd/internal/natsfeed"
)

// A natsAction is `nats = URL`.
type natsAction struct {
	cluster conf.NATS
	layout  natsfeed.Layout
	limits  natsfeed.Limits
}

func parseNATS(s *section) destination {
	s.action.events = true
	var a natsAction
	text, _ := s.value("nats")
	var err error
	if a.cluster, err = conf.ParseNATS(text); err == nil {
		a.layout, err = natsfeed.NewLayout(a.cluster)
	}
	s.fail("nats", err)
	if file, variable := s.credentials(); file+variable != "" {
		a.cluster.Credentials, a.cluster.CredentialsEnv = file, variable
	}
	a.limits = natsfeed.Limits{MaxAge: s.duration("keep", 0), MaxSize: s.size("max_size", natsfeed.MinStreamSize)}
	return a
}

func (a natsAction) describe(f *facts) string {
	return a.cluster.String() + " " + a.layout.Subject(f.Product)
}

func (a natsAction) open(e env) (consumer, error) { return newForwarder(e, a.connect), nil }

func (a natsAction) connect(ctx context.Context) (repository, error) {
	publisher, err := natsfeed.NewPublisher(ctx, a.cluster, a.limits)
	return natsRepository{publisher}, err
}

// A natsRepository ends with the context that it was connected in.
type natsRepository struct{ publisher *natsfeed.Publisher }

func (r natsRepository) store(_ context.Context, products []feed.Product) (int, error) {
	n, err := r.publisher.Publish(products)
	if errors.Is(err, natsfeed.ErrTooLarge) {
		err = refuse(err)
	}
	return n, err
}

func (r natsRepository) check(context.Context) error { return r.publisher.Flush() }

func (r natsRepository) close() { r.publisher.Close() }
