package node

import (
	"errors"

	"example.com/nbspd/conf"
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
}

// Check loads the settings and all the files that they name, and changes nothing.
func Check(load Loader) (*conf.Settings, error) {
	c, err := loadConfig(load)
	if err != nil {
		return nil, err
	}
	return c.Settings, nil
}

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
	terms := func(name, text string) {
		if text != "" {
			_, err := netfilter.ParseTerms(text)
			errs = append(errs, settings.Blame(name, err))
		}
	}
	c.intake = source.Intake{
		Accept:         accept("acceptpatt", settings.Accept.Input),
		KeepCompressed: accept("savezacceptpatt", settings.Accept.KeepCompressed),
		StripCCB:       settings.Files.StripCCB,
	}
	terms("slave_match", settings.Slave.Match)
	terms("slave_express", settings.Slave.Express)

	c.credentials, err = peers.LoadCredentials(settings.TLS)
	errs = append(errs, err)
	c.server, err = server.Load(settings, c.credentials.Server)
	errs = append(errs, err)
	c.sinks, err = sink.Load(settings)
	return c, errors.Join(append(errs, err)...)
}
