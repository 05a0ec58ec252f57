package sink

import (
	"maps"
	"slices"

	"example.com/nbspd/feed"
	"example.com/nbspd/spool/state"
)

// marks keeps the cursors' positions across restarts. However many cursors
// there are, saving them is one small write: the roll of their ids changes only
// at a reload, and most positions are the same.
type marks struct {
	rolls     *state.Table[[]string]
	standings *state.Table[standing]
	roll      []string // sorted
	standing  standing
}

type standing struct {
	Common feed.Position            `json:"common"`
	Others map[string]feed.Position `json:"others,omitempty"`
}

// marksVersion is the key of the one record in each table.
const marksVersion = "v1"

func loadMarks(db *state.DB) *marks {
	m := &marks{
		rolls:     state.NewTable[[]string](db, "sink-roll"),
		standings: state.NewTable[standing](db, "sink-standing"),
	}
	m.roll, _ = m.rolls.Get(marksVersion)
	m.standing, _ = m.standings.Get(marksVersion)
	return m
}

// position returns where a cursor was saved, if it was.
func (m *marks) position(id string) (feed.Position, bool) {
	if p, ok := m.standing.Others[id]; ok {
		return p, true
	}
	_, known := slices.BinarySearch(m.roll, id)
	return m.standing.Common, known && !m.standing.Common.IsZero()
}

// save replaces all that is stored. Common is the position that most cursors have.
func (m *marks) save(common feed.Position, positions map[string]feed.Position) {
	roll := slices.Sorted(maps.Keys(positions))
	maps.DeleteFunc(positions, func(_ string, p feed.Position) bool { return p == common })
	if common != m.standing.Common || !maps.Equal(positions, m.standing.Others) {
		m.standing = standing{common, positions}
		m.standings.Put(marksVersion, m.standing)
	}
	if !slices.Equal(roll, m.roll) {
		m.roll = roll
		m.rolls.Put(marksVersion, roll)
	}
}
