package node

import (
	"context"
	"errors"

	"example.com/nbspd/conf"
	"example.com/nbspd/feed"
	"example.com/nbspd/internal/natsfeed"
	"example.com/nbspd/internal/peers"
	"example.com/nbspd/internal/server"
	"example.com/nbspd/internal/sink"
	"example.com/nbspd/internal/source"
	"example.com/nbspd/netfilter"
)

// A Loader reads the settings as they now stand.
type Loader func() (*conf.Settings, error)

// A config is the settings with all that they name read and checked, so that
// applying it cannot fail.
type config struct {
	*conf.Settings
	credentials peers.Credentials
	server      *server.Config
	sinks       *sink.Config
	intake      source.Intake
	match       *netfilter.Terms // slave_match
}

// A Checked is a configuration that a node would start with.
type Checked struct{ *config }

// Check loads the settings and all the files that they name, and changes nothing.
func Check(load Loader) (Checked, error) {
	c, err := loadConfig(load)
	return Checked{c}, err
}

// Explain tells whether a client would be sent a product, and why.
func (c Checked) Explain(ctx context.Context, client netfilter.Client, p *feed.Product) netfilter.Explanation {
	return c.server.Explain(ctx, client, p)
}

// Triggers returns what the actions would do with a product.
func (c Checked) Triggers(p feed.Product) []sink.Trigger { return c.sinks.Actions().Explain(p) }

func loadConfig(load Loader) (*config, error) {
	settings, err := load()
	if err != nil {
		return nil, err
	}
	c := &config{Settings: settings}
	var errs []error
	accept := func(name string, list *string) *netfilter.Accept {
		if list == nil {
			return nil
		}
		accept, err := netfilter.ParseAccept(*list)
		errs = append(errs, settings.Blame(name, err))
		return accept
	}
	terms := func(name, text string) *netfilter.Terms {
		if text == "" {
			return nil
		}
		terms, err := netfilter.ParseTerms(text)
		errs = append(errs, settings.Blame(name, err))
		return terms
	}
	c.intake = source.Intake{
		Accept:         accept("acceptpatt", settings.Accept.Input),
		KeepCompressed: accept("savezacceptpatt", settings.Accept.KeepCompressed),
		StripCCB:       settings.Files.StripCCB,
	}
	c.match = terms("slave_match", settings.Slave.Match)
	terms("slave_express", settings.Slave.Express)
	for _, master := range settings.Slave.Masters {
		if master.Kind == conf.JetStream {
			_, err := natsfeed.NewLayout(master.NATS)
			errs = append(errs, settings.Blame("masterservers", err))
		}
	}

	c.credentials, err = peers.LoadCredentials(settings.TLS)
	settings.Warnings = append(settings.Warnings, c.credentials.Warnings...)
	errs = append(errs, err)
	c.server, err = server.Load(settings, c.credentials.Server)
	errs = append(errs, err)
	c.sinks, err = sink.Load(settings)
	return c, errors.Join(append(errs, err)...)
}
