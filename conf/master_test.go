package conf

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"
)

var masterForms = map[string]string{
	"host":                     "nbs://host:2210",
	"10.0.0.1:5":               "nbs://10.0.0.1:5",
	"::1":                      "nbs://[::1]:2210",
	"[fe80::1%eth0]":           "nbs://[fe80::1%eth0]:2210",
	"NBSS://[::1]:5/":          "nbss://[::1]:5",
	"1,1.nbsp.example":         "1,1.nbsp.example,2210",
	"2:host:5":                 "2,host,5",
	"1,[::1],noaaport":         "1,[::1],2210",
	"3,/run/in.fifo,10":        "3,/run/in.fifo",
	"auto":                     "auto",
	"autos:dish-*":             "autos:dish-*",
	"srv:_nbs._tcp.example":    "srv:_nbs._tcp.example",
	"nats://a,nats://b:5,::1/": "nats://a:4222,b:5,[::1]:4222",

	"nats://u:p@a?stream=S&credentials=/etc/n.creds": "nats://a:4222?credentials=/etc/n.creds&stream=S",
}

func TestMasterForms(t *testing.T) {
	for text, want := range masterForms {
		m, err := ParseMaster(text, DefaultPort, Link{})
		if err != nil || m.String() != want {
			t.Errorf("%s gives %s, %v; want %s", text, m, err, want)
		}
	}
	for _, text := range []string{
		"", "host:0", "host:70000", "host:", "http://host", "nbs://host/path", "nbs://u@host", "1,", "1,host,x", "4,host",
		"1,host,1,2,3,4,5,6,7", "auto:[", "srv:", "nats://", "nats://a?colour=red", "a,b",
	} {
		if m, err := ParseMaster(text, DefaultPort, Link{}); err == nil {
			t.Errorf("%q was read as %s", text, m)
		}
	}
}

func TestMasterOptionsOverrideTheSlaveSettings(t *testing.T) {
	s, err := Load(Nbspd, "", []string{"slave_masterport=7", "slave_read_timeout_retry=4", "retry_delay_ms=100"}, "1,a,,30,x,5,65536,300|b")
	if err != nil {
		t.Fatal(err)
	}
	same(t, "masters", s.Slave.Masters, []Master{
		{Kind: NBS1, Address: "a:7", Link: Link{30 * time.Second, 4, 5 * time.Second, 65536}},
		{Kind: Native, Address: "b:7", Link: Link{10 * time.Second, 4, 100 * time.Millisecond, 0}},
	})
	same(t, "feedmode", s.Node.FeedMode, FeedBroadcast|FeedMasters)
	same(t, "base delay", mustLoad(t, "", "slave_reopen_timeout_secs=3").Slave.Link.RetryDelay, 3*time.Second)
}

func TestCredentialsAreNeverShown(t *testing.T) {
	const url = "nats://alice:hunter2@a,b"
	s := mustLoad(t, "", "feedmode=2", "masterservers="+url)
	m := s.Slave.Masters[0]
	same(t, "login", string(m.NATS.Login), "alice:hunter2")

	var shown strings.Builder
	fmt.Fprintf(&shown, "%v %+v %#v %s", m, s, m, m.NATS.Login)
	fmt.Fprint(&shown, s.Print(&shown), json.NewEncoder(&shown).Encode(m))
	for _, text := range []string{
		"masterservers = " + url + ":x", "masterservers = " + url + "?x=1", "masterservers = " + url + " " + url, "forwardto = " + url,
		"masterservers = nbs://alice:hunter2@a", "masterservers = nats://alice:1,hunter2@a", "masterserver = " + url,
		"set feedmode 2\n" + url, "feedmode = 2\n" + url + "?group=x",
	} {
		_, err := Load(Nbspd, folder(t, mainFile, text), nil)
		if err == nil {
			t.Errorf("%s was accepted", text)
		}
		fmt.Fprintln(&shown, err)
	}
	if strings.Contains(shown.String(), "hunter2") {
		t.Errorf("the password is in:\n%s", &shown)
	}
}

func FuzzParseMaster(f *testing.F) {
	for text := range masterForms {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		m, err := ParseMaster(text, DefaultPort, Link{})
		if err != nil {
			return
		}
		if again, err := ParseMaster(m.String(), 1, Link{}); err != nil || again.String() != m.String() {
			t.Fatalf("%q is shown as %q, which reads as %q, %v", text, m, again, err)
		}
	})
}

func TestParseAge(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"0": 0, "90s": 90 * time.Second, "7D": 7 * day, "1.5d": 36 * time.Hour, "1d 2h30m": day + 150*time.Minute,
	} {
		if got, err := ParseAge(text); got != want || err != nil {
			t.Errorf("%s gives %v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "7", "d", "-1d", "1d-2h", "1d2", "infd", "nand", "999999d", "1w"} {
		if got, err := ParseAge(text); err == nil {
			t.Errorf("%q was read as %v", text, got)
		}
	}
}
