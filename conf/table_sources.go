package conf

import (
	"math"
	"net/netip"
	"slices"
	"strings"
	"time"
)

// Nbsp's seven channels in its order, since a product carries its channel's
// index; then the two that it leaves out, and Weather Wire.
const (
	defaultGroups = "224.0.1.1 224.0.1.2 224.0.1.3 224.0.1.4 224.0.1.5 224.0.1.9 224.0.1.10 224.0.1.6 224.0.1.8 224.1.1.1"
	defaultPorts  = "1201 1202 1203 1204 1205 1209 1210 1206 1208 1201"
)

func (d *draft) broadcastSettings() []setting {
	b := &d.Broadcast
	return []setting{
		fixed("multicastip", defaultGroups, required(listValue(&d.groups, "addresses", ",", parseIP)), "The channels' groups. A unicast address listens for plain UDP."),
		fixed("multicastport", defaultPorts, required(listValue(&d.ports, "ports", ",", parsePort)), "The channels' ports, in the same order. One port, or one address, serves for all. If it is left out, each group has its usual port."),
		fixed("ifname", "", textValue(&b.InterfaceName, "name"), "The interface that the receiver is on. Empty: the system's choice."),
		fixed("ifip", "", ipValue(&b.InterfaceIP), "The same, by the interface's address."),
		fixed("udprcvsize", "-1", bufferValue(&b.ReceiveBuffer), "Each channel's receive buffer. -1: a large one."),
	}
}

func (d *draft) localSettings() []setting {
	return []setting{
		fixed("inboxdir", "$statedir/inbox", required(pathValue(&d.Inbox.Dir)), "The watched folder. A file put there becomes a product and is removed."),
		fixed("inbox_settle_ms", "200", timeValue(&d.Inbox.Settle, time.Millisecond, 0, day), "How long a file must stay unchanged before it is taken."),
		fixed("inbox_rescan_secs", "10", timeout(&d.Inbox.Rescan, time.Second), "How often the folder is searched for files that raised no event."),
		fixed("infeedfifo", "/var/run/nbsp/infeed.fifo", required(pathValue(&d.Fifo.Path)), "The fifo that nbspinsert writes to, read if feedmode has 4."),
		fixed("infeedfifomode", "0660", modeValue(&d.Fifo.Mode), "Its permissions."),
		fixed("infeedfifogrp", "", textValue(&d.Fifo.Group, "name"), "Its group. Empty: the daemon's."),
	}
}

func (d *draft) retrySettings() []setting {
	r := &d.Retry
	return []setting{
		live("retry_delay_ms", "500", timeout(&r.Delay, time.Millisecond), "The wait after a peer's first failure."),
		live("retry_multiplier", "2", floatValue(&r.Multiplier, 1, 100), "The factor by which each further wait grows."),
		live("retry_count", "6", intValue(&r.Count, -maxRetries, maxRetries), "How many times the wait grows. A discovered peer is given up after this many retries."),
		live("connect_failure_threshold", "10", orWord(intValue(&r.FailureThreshold, 1, math.MaxInt32), &r.FailureThreshold, "infinity", 0), "The failures in a row that blacklist a peer."),
		live("blacklist_retry_interval_ms", "60000", timeout(&r.BlacklistInterval, time.Millisecond), "How long a blacklisted peer is left alone before it is probed."),
	}
}

func (d *draft) slaveSettings() []setting {
	s := &d.Slave
	return []setting{
		live("slave_masterport", "2210", bind(&d.masterPort, "port", parsePort), "The port of a master that is written without one."),
		live("slave_read_timeout_secs", "10", timeout(&s.Link.ReadTimeout, time.Second), "A master that is silent for this time x (retry + 1) is dialled again."),
		live("slave_read_timeout_retry", "2", intValue(&s.Link.ReadRetry, 0, maxRetries), "See slave_read_timeout_secs."),
		live("slave_reopen_timeout_secs", "0", d.reopenValue(), "The first wait before a master is dialled again. 0: retry_delay_ms."),
		live("slave_so_rcvbuf", "-1", bufferValue(&s.Link.ReceiveBuffer), "The receive buffer of a connection to a master. -1 lets the system tune it."),
		live("masterservers", "", mastersValue(&s.Masters, d.parseMaster), "The masters to feed from, all at once, if feedmode has 2. Separate them by white space."),
		live("slave_start", "oldest", bind(&s.Start, "oldest, now, latest or an age", ParseStart), "Where a slave with no saved position starts. With latest, it first gets each key's current value."),
		live("slave_match", "", textValue(&s.Match, "terms"), "The products to ask a master for. Empty: all that it allows."),
		live("slave_express", "", textValue(&s.Express, "terms"), "The products that overtake a backlog. Empty: none."),
		live("slave_compress", "0", boolValue(&s.Compress), "Whether to ask a master to compress what it sends."),
	}
}

func (d *draft) reopenValue() value {
	link := &d.Slave.Link
	v := timeValue(&link.RetryDelay, time.Second, 0, day)
	set := v.set
	v.set = func(text string) error {
		err := set(text)
		if link.RetryDelay == 0 {
			link.RetryDelay = d.Retry.Delay
		}
		return err
	}
	return v
}

func (d *draft) parseMaster(text string) (Master, error) {
	return ParseMaster(text, d.masterPort, d.Slave.Link)
}

func mastersValue(field *[]Master, parse func(string) (Master, error)) value {
	v := listValue(field, "masters", "|", parse)
	v.redact = func(text string) string {
		words := splitList(text, "|")
		for i, word := range words {
			if cluster, err := ParseNATS(word); err == nil {
				words[i] = cluster.String()
			}
		}
		return strings.Join(words, " ")
	}
	return v
}

// ParseStart reads oldest, now, latest or an age.
func ParseStart(text string) (Start, error) {
	if from := From(strings.ToLower(text)); slices.Contains([]From{FromOldest, FromNow, FromLatest}, from) {
		return Start{From: from}, nil
	}
	age, err := ParseAge(text)
	if err != nil {
		return Start{}, expected(text, "oldest, now, latest or an age such as 10m")
	}
	return Start{FromAge, age}, nil
}

func (d *draft) discoverySettings() []setting {
	v := &d.Discovery
	return []setting{
		fixed("feature(discovery)", "0", boolValue(&v.Enabled), "Whether to announce this node on the LAN and listen for others."),
		fixed("discovery_group", "239.255.0.1", bind(&d.discoveryGroup, "address", parseGroup), "The multicast group of announcements."),
		fixed("discovery_port", "10000", intValue(&d.discoveryPort, 1, math.MaxUint16), "Their port."),
		fixed("discovery_interface", "", textValue(&v.Interface, "name"), "The interface to use. Empty: the system's choice."),
		fixed("discovery_address", "", orEmpty(bind(&v.Address, "host[:port]", parsePublished), &v.Address), "The address under which others reach this node. Empty: the one that its announcements come from."),
		fixed("discovery_forward", "0", boolValue(&v.Forward), "Whether to repeat on the LAN what connected nodes announce."),
		fixed("discovery_interval_secs", "5", timeout(&v.Interval, time.Second), "The time between announcements."),
	}
}

func parseGroup(text string) (netip.Addr, error) {
	addr, err := parseIP(text)
	if err != nil || !addr.IsMulticast() {
		return addr, expected(text, "a multicast address, such as 239.255.0.1")
	}
	return addr, nil
}

func parsePublished(text string) (string, error) {
	_, err := hostPort(text, DefaultPort)
	return text, err
}
