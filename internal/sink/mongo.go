package sink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/connstring"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/topology"

	"example.com/nbspd/conf"
)

const (
	// mongoDialTimeout is short, as the node's back-off does the waiting.
	mongoDialTimeout = 5 * time.Second
	// mongoTimeout lets a whole batch cross a slow link. The driver's
	// heartbeats find a dead server much sooner.
	mongoTimeout = 5 * time.Minute
)

// A mongoAction is `mongodb = URI`.
type mongoAction struct {
	uri                         mongoURI
	credentials, credentialsEnv string
	collection                  string
	keep                        time.Duration // 0: for ever
}

var collectionPattern = regexp.MustCompile(`^[\w-]{1,100}$`)

func parseMongo(s *section) destination {
	s.action.events = true
	var a mongoAction
	text, _ := s.value("mongodb")
	a.credentials, a.credentialsEnv = s.credentials()
	var err error
	if a.uri, err = parseMongoURI(text); err == nil {
		err = a.uri.check(a.credentials+a.credentialsEnv != "")
	}
	s.fail("mongodb", err)
	text, _ = s.value("collection")
	if a.collection = cmp.Or(text, "products"); !collectionPattern.MatchString(a.collection) {
		s.fail("collection", errors.New("write its name with letters, digits, - and _ only"))
	}
	a.keep = s.duration("keep", 0)
	return a
}

func (a mongoAction) describe(*facts) string {
	return fmt.Sprintf("%s://%s/%s %s", a.uri.scheme, a.uri.hosts, a.uri.databaseName(), a.collection)
}

func (a mongoAction) open(e env) (consumer, error) { return newForwarder(e, a.connect), nil }

// connect reads the credentials anew, so changed ones need no restart.
func (a mongoAction) connect(ctx context.Context) (repository, error) {
	uri := a.uri
	secret, err := conf.ReadSecret(a.credentials, a.credentialsEnv)
	if err != nil {
		return nil, err
	}
	if secret != "" {
		user, password, ok := strings.Cut(string(secret), ":")
		if !ok {
			return nil, errors.New("write the credentials for MongoDB as USER:PASSWORD")
		}
		uri.login = url.UserPassword(user, password)
	}
	// The URI can change the times, but not what counts as stored.
	client, err := mongo.Connect(options.Client().
		SetAppName("nbspd").SetServerSelectionTimeout(mongoDialTimeout).SetConnectTimeout(2 * mongoDialTimeout).SetTimeout(mongoTimeout).
		ApplyURI(uri.reveal()).
		SetReadPreference(readpref.Primary()).
		SetWriteConcern(&writeconcern.WriteConcern{W: writeconcern.WCMajority, Journal: new(true)}))
	if err != nil {
		return nil, a.blame(err)
	}
	r := newMongoRepository(a, client.Database(uri.databaseName()))
	if err := r.ensureIndexes(ctx); err != nil {
		r.close()
		return nil, a.blame(err)
	}
	return r, nil
}

// blame names the service in an error, and gives the cause in place of the
// driver's account of every server.
func (a mongoAction) blame(err error) error {
	if err == nil {
		return nil
	}
	if selection, ok := errors.AsType[topology.ServerSelectionError](err); ok {
		err = errors.New("no server is the primary; check the replica set")
		for _, server := range selection.Desc.Servers {
			if server.LastError != nil {
				err = fmt.Errorf("no primary can be reached: %w", server.LastError)
			}
		}
	}
	return fmt.Errorf("cannot use MongoDB at %s: %w", a.uri.hosts, err)
}

// A mongoURI is a connection string in pieces, so that it can be shown without
// its secrets, and given another login.
type mongoURI struct {
	scheme, hosts, database string
	login                   *url.Userinfo
	query                   conf.Secret // it may have a key file's password
}

var mongoPattern = regexp.MustCompile(`^(?i:(mongodb(?:\+srv)?))://(?:(.*)@)?((?:(?:[\w.%-]+|\[[\w:.%]+\])(?::\d+)?,?)+)(?:/([\w-]*))?(?:\?(.*))?$`)

func parseMongoURI(text string) (mongoURI, error) {
	m := mongoPattern.FindStringSubmatch(text)
	if m == nil {
		return mongoURI{}, errors.New("write mongodb://HOST[:PORT][,HOST[:PORT]][/DATABASE][?OPTION=VALUE&...]")
	}
	uri := mongoURI{scheme: strings.ToLower(m[1]), hosts: m[3], database: m[4], query: conf.Secret(m[5])}
	if m[2] != "" {
		login, err := url.Parse("//" + m[2] + "@host")
		if err != nil || login.Host != "host" || login.User == nil {
			return mongoURI{}, errors.New("the login must be percent-encoded; or put it in a file, and name that with credentials")
		}
		uri.login = login.User
	}
	return uri, nil
}

func (u mongoURI) databaseName() string { return cmp.Or(u.database, "nbsp") }

// reveal returns the URI with its secrets.
func (u mongoURI) reveal() string {
	var login string
	if u.login != nil {
		login = u.login.String() + "@"
	}
	return fmt.Sprintf("%s://%s%s/%s?%s", u.scheme, login, u.hosts, u.database, string(u.query))
}

// check has the driver judge the URI. It is shown mongodb+srv as mongodb, since
// a look-up in DNS must not hold up a start.
func (u mongoURI) check(hasCredentials bool) error {
	query, err := url.ParseQuery(string(u.query))
	if err != nil {
		return errors.New("write the options as ?NAME=VALUE&NAME=VALUE, and a % as %25")
	}
	if u.scheme == connstring.SchemeMongoDBSRV {
		u.scheme = connstring.SchemeMongoDB
		maps.DeleteFunc(query, func(name string, _ []string) bool { return strings.HasPrefix(strings.ToLower(name), "srv") })
	}
	// One at a time, as the driver does not say which is at fault, and would
	// pass over a misspelt tls=true.
	for name, values := range query {
		switch parsed, err := connstring.Parse("mongodb://host/?" + url.Values{name: values}.Encode()); {
		case err != nil:
			return fmt.Errorf("the option %s cannot have that value", name)
		case len(parsed.UnknownOptions) > 0:
			return fmt.Errorf("MongoDB has no option %s", name)
		}
	}
	if u.query = conf.Secret(query.Encode()); hasCredentials {
		u.login = url.UserPassword("user", "password")
	}
	_, err = connstring.ParseAndValidate(u.reveal())
	if errors.Is(err, connstring.ErrInvalidConnString) {
		return errors.New("a host or a port is not valid")
	}
	return err
}
