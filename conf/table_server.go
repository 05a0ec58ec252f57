package conf

import (
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"regexp"
	"strings"
	"time"
)

func (d *draft) serverSettings() []setting {
	s, t := &d.Server, &d.Server.Timeouts
	return []setting{
		fixed("feature(nbs1server)", "0", boolValue(&s.NBS1), "Whether to serve NBS1. This or the next makes a master, which also serves the native protocol."),
		fixed("feature(nbs2server)", "0", boolValue(&s.NBS2), "Whether to serve NBS2, which sends the paths of plain files."),
		fixed("servername", "", bind(&s.Host, "host", parseServerName), "The address to listen on. Empty or `**`: all. `*`: all of IPv4."),
		fixed("serverport", "2210", bind(&s.Port, "port", parsePort), "The port of all three protocols. 0: a free one."),
		live("server_maxclients", "-1", orWord(intValue(&s.MaxClients, 1, math.MaxInt32), &s.MaxClients, "-1", 0), "The most clients at once. -1: no limit."),
		live("server_so_sndbuf", "-1", bufferValue(&s.SendBuffer), "The send buffer of a client's connection. -1 lets the system tune it."),
		live("server_clientid_timeout_secs", "10", timeout(&s.ClientIDTimeout, time.Second), "How long a new connection has to say what it is."),
		live("client_write_timeout_ms", "5000", timeout(&t.WriteTimeout, time.Millisecond), "A client that takes nothing for this time x (retry + 1) is disconnected."),
		live("client_write_timeout_retry", "2", intValue(&t.WriteRetry, 0, maxRetries), "See client_write_timeout_ms."),
		live("client_reconnect_wait_sleep_secs", "10", timeValue(&t.ReconnectSleep, time.Second, 0, day), "The queue of a client that has gone is held for this time x retry, then deleted."),
		live("client_reconnect_wait_sleep_retry", "6", intValue(&t.ReconnectRetry, 0, maxRetries), "See client_reconnect_wait_sleep_secs."),
		live("clientoptions", "", bind(&s.ClientOptions, "entries", d.parseClientOptions), "Those four for single clients, as entries `host,timeout,retry,sleep,retry`. A field that is not a positive number keeps the general value."),
		live("client_max_backlog_secs", "infinity", orWord(timeValue(&s.MaxBacklog, time.Second, 0, maxAge), &s.MaxBacklog, "infinity", NoLimit), "How far back a new connection may ask to start. With 0 it gets only new products, as from Nbsp."),
		live("server_allow", "", clientsValue(&s.Allow), "The only clients that may connect. Empty: all."),
		live("server_deny", "", clientsValue(&s.Deny), "Clients that may not connect."),
		live("server_publishers", "", clientsValue(&s.Publishers), "The clients that may insert products or forward to this node. Empty: none."),
		live("hosts_allow_file", "/etc/hosts.allow", pathValue(&s.HostsAllow), "With the next, the files of the TCP wrappers. If they restrict nbspd and neither server_allow nor server_deny is set, the node refuses to serve."),
		live("hosts_deny_file", "/etc/hosts.deny", pathValue(&s.HostsDeny), "See hosts_allow_file."),
		live("forwardto", "", mastersValue(&s.ForwardTo, parseForward), "Nodes that this one dials and then serves, as from behind NAT."),
	}
}

func clientsValue(field *string) value {
	return bind(field, "clients", func(text string) (string, error) {
		return strings.Join(splitList(text, ","), ", "), nil
	})
}

func parseServerName(text string) (string, error) {
	switch text {
	case "", "**":
		return "", nil
	case "*":
		return netip.IPv4Unspecified().String(), nil
	}
	address, err := hostPort(bracket(strings.Trim(text, "[]")), DefaultPort)
	if err != nil {
		return "", expected(text, "a host name or an address, and the port in serverport")
	}
	host, _, err := net.SplitHostPort(address)
	return host, err
}

func parseListen(text string) (string, error) {
	host, portText, err := net.SplitHostPort(text)
	if err != nil {
		return "", expected(text, "a host and a port, such as 127.0.0.1:8015")
	}
	if host, err = parseServerName(host); err != nil {
		return "", err
	}
	port, err := parsePort(portText)
	return Server{Host: host, Port: port}.Listen(), err
}

func parseForward(text string) (Master, error) {
	peer, err := ParseMaster(text, DefaultPort, Link{})
	if err == nil && peer.Kind != Native {
		err = fmt.Errorf("cannot forward to %s; write host[:port], nbs://host or nbss://host", peer)
	}
	return peer, err
}

var blanksAroundComma = regexp.MustCompile(`[ \t]*,(?:[ \t]+(\d+|x)(,|\s|$))?`)

func (d *draft) parseClientOptions(text string) ([]ClientOption, error) {
	// Twice, since neighbouring matches share a comma.
	for range 2 {
		text = blanksAroundComma.ReplaceAllString(text, ",$1$2")
	}
	var options []ClientOption
	for _, entry := range splitList(text, "|") {
		host, rest, found := strings.Cut(entry, ",")
		if !found && strings.Count(entry, "::") == 0 {
			// Nbsp's sample files also show host:timeout.
			host, rest, found = strings.Cut(entry, ":")
		}
		host, err := parseServerName(host)
		fields := nbspFields(rest)
		if err != nil || host == "" || !found || len(fields) > 5 {
			return nil, expected(entry, "host,timeout_ms,retry,sleep_secs,retry, with one client in each entry")
		}
		t := d.Server.Timeouts
		if n, ok := nbspOption(fields, 0); ok && n > 0 {
			t.WriteTimeout = min(time.Duration(n)*time.Millisecond, day)
		}
		if n, ok := nbspOption(fields, 1); ok && n > 0 {
			t.WriteRetry = min(n, maxRetries)
		}
		if n, ok := nbspOption(fields, 2); ok && n > 0 {
			t.ReconnectSleep = min(time.Duration(n)*time.Second, day)
		}
		if n, ok := nbspOption(fields, 3); ok && n > 0 {
			t.ReconnectRetry = min(n, maxRetries)
		}
		options = append(options, ClientOption{strings.TrimSuffix(host, "."), t})
	}
	return options, nil
}

func (d *draft) ruleSettings() []setting {
	r := &d.rules
	return []setting{
		live("feature(netfilter)", "1", boolValue(&d.Netfilter.Enabled), "Whether the rules apply. With 0, every client gets everything."),
		live("netfilter(rc)", "netfilter.rc", required(textValue(&r.rc, "path")), "Rules in Nbsp's syntax. This and the next four are relative to the configuration folder."),
		live("netfilter(localconfdirs)", "defaults site", wordsValue(&r.overrides, "paths", ""), "Folders in which a file of the same name replaces netfilter(rc)."),
		live("netfilter(rcdir)", "rc.d/net", required(textValue(&r.dir, "path")), "A folder of further `*.rc` files, read in the order of their names."),
		live("netfilter(prerc)", "netfilterpre.rc", required(textValue(&r.pre, "path")), "Rules that come before all those."),
		live("netfilter(postrc)", "netfilterpost.rc", required(textValue(&r.post, "path")), "Rules that come after all those."),
		live("netfilter(allowdefault)", "0", boolValue(&d.Netfilter.AllowDefault), "Whether those rules allow a product that none of them decides."),
		live("netfilter(dobody)", "1", boolValue(&d.Netfilter.Body), "Whether they see a product's first bytes in rc(body)."),
		fixed("acceptpatt", acceptAll, acceptValue(&d.Accept.Input), "The products that are taken from the broadcast and from NBS1 masters."),
		live("filterqacceptpatt", acceptAll, acceptValue(&d.Accept.Filters), "The products that go to filters."),
		live("serverqacceptpatt", acceptAll, acceptValue(&d.Accept.Server), "The products that go to clients."),
	}
}

func (d *draft) tlsSettings() []setting {
	t := &d.TLS
	return []setting{
		fixed("tls_cert", "", pathValue(&t.Cert), "This node's certificate, from nbspctl cert. With it the server also speaks TLS, and a slave proves its name."),
		fixed("tls_key", "", pathValue(&t.Key), "The certificate's private key."),
		fixed("tls_ca", "", pathValue(&t.CA), "The authority that signs other nodes' certificates. Empty: the system's for masters, and none for clients."),
		fixed("tls_client_auth", "optional", choiceValue(&t.ClientAuth, CertOptional, CertRequired), "Whether a client must show a certificate. Required also shuts out clients without TLS."),
	}
}

func (d *draft) checkTLS() error {
	switch t := d.TLS; {
	case t.Cert != "" && t.Key == "":
		return d.Blame("tls_cert", errors.New("a certificate needs its key; set tls_key"))
	case t.Key != "" && t.Cert == "":
		return d.Blame("tls_key", errors.New("a key needs its certificate; set tls_cert"))
	case t.ClientAuth == CertRequired && (t.Cert == "" || t.CA == ""):
		return d.Blame("tls_client_auth", errors.New("certificates cannot be checked yet; set tls_cert, tls_key and tls_ca"))
	}
	return nil
}
