package sink

import (
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/connstring"
)

func TestBadRepositories(t *testing.T) {
	for entries, want := range map[string]string{
		"mongodb = db.example":                                         ":2: [a] mongodb: write mongodb://",
		"mongodb = mongodb://u:s3cr3t":                                 "write mongodb://",
		"mongodb = mongodb://u:s3cr3t@/wx":                             "write mongodb://",
		"mongodb = mongodb://u:s3cr3t%zz@a":                            "percent-encoded",
		"mongodb = mongodb://u:s3cr3t/x@a":                             "percent-encoded",
		"mongodb = mongodb://u:s3cr3t@a:99999":                         "port",
		"mongodb = mongodb://u:s3cr3t@a/?tsl=true":                     "has no option tsl",
		"mongodb = mongodb://u:s3cr3t@a/?tls=perhaps":                  "the option tls cannot",
		"mongodb = mongodb://a/?tlsCertificateKeyFilePassword=s3cr3t%": "write the options",
		"mongodb = mongodb://a\ncollection = a$b":                      ":3: [a] collection:",
		"mongodb = mongodb://a\nmax_size = 1GB":                        "no such key",
		"nats = a.example":                                             ":2: [a] nats: write a NATS cluster",
		"nats = nats://u:s3cr3t@a?stream=a.b":                          "names of stream and group",
		"nats = nats://a?replicas=9":                                   "from 1 to 5",
		"nats = nats://a\nmax_size = 1kB":                              ":3: [a] max_size:",
		"nats = nats://a\ncredentials = /x\ncredentials_env = X":       ":4: [a] credentials_env:",
	} {
		if _, err := loadText(t, "[a]\n"+entries); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "s3cr3t") {
			t.Errorf("%q: got %v, want %q and no password", entries, err, want)
		}
	}
}

func TestExplainRepositories(t *testing.T) {
	for entries, want := range map[string]string{
		"mongodb = MongoDB://u:s3cr3t@a,[::1]:5?tls=true":                         "mongodb://a,[::1]:5/nbsp products",
		"mongodb = mongodb+srv://db.example/wx?srvMaxHosts=2\ncollection = radar": "mongodb+srv://db.example/wx radar",
		"mongodb = mongodb://a/?authMechanism=SCRAM-SHA-256\ncredentials = /x":    "mongodb://a/nbsp products",
		"nats = nats://u:s3cr3t@a,b?subject=wx.all\nkeep = 2h\nmax_size = 100GB":  "nats://a:4222,b:4222?subject=wx.all wx.all.kbox.fxus61.afdbox",
	} {
		actions, err := loadText(t, "[a]\n"+entries)
		must(t, err)
		if got := actions.Explain(discussion()); len(got) != 1 || got[0].Target != want {
			t.Errorf("%q: got %v, want %q", entries, got, want)
		}
	}
}

// FuzzMongoURI checks that the driver finds the login where we did, and so
// in no part that we show.
func FuzzMongoURI(f *testing.F) {
	f.Add("mongodb://u:p%40:@a:1,[::1]/wx?tls=true")
	f.Add("mongodb://%2Ftmp%2Fdb.sock")
	f.Fuzz(func(t *testing.T, text string) {
		uri, err := parseMongoURI(text)
		if err != nil || uri.scheme != connstring.SchemeMongoDB {
			return
		}
		want, _ := uri.login.Password()
		if parsed, err := connstring.Parse(uri.reveal()); err == nil && parsed.Password != want {
			t.Errorf("the driver reads the password %q, and we read %q", parsed.Password, want)
		}
	})
}
