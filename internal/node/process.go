package node

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/user"
	"strconv"
	"syscall"

	"example.com/nbspd/conf"
)

// settleProcess takes the statedir, writes the pid file and gives up root, in
// that order, so that a second daemon changes nothing. Call leave at the end.
func settleProcess(c conf.Node) (leave func(), err error) {
	syscall.Umask(int(c.Umask))
	owner, err := lookUpAccount(c.User, c.Groups)
	if err != nil {
		return nil, err
	}
	lock, err := lockStateDir(c.StateDir, owner)
	if err != nil {
		return nil, err
	}
	leave = func() {
		if c.PIDFile != "" {
			_ = os.Remove(c.PIDFile) // only root may be able to, and the next start replaces it
		}
		_ = lock.Close()
	}
	if err = writePIDFile(c); err == nil {
		err = owner.become()
	}
	if err != nil {
		leave()
		return nil, err
	}
	return leave, nil
}

func writePIDFile(c conf.Node) error {
	if c.PIDFile == "" {
		return nil
	}
	// A new file, as root must not write through a link that the daemon's user has left there.
	_ = os.Remove(c.PIDFile) // what matters is whether it can be made
	f, err := os.OpenFile(c.PIDFile, os.O_WRONLY|os.O_CREATE|os.O_EXCL, c.PIDFileMode)
	if err != nil {
		return fmt.Errorf("%w; make its folder, or change pidfile", err)
	}
	_, err = fmt.Fprintln(f, os.Getpid())
	return errors.Join(err, f.Close())
}

// An account is whom the daemon runs as. Its ids are -1 for no change.
type account struct {
	uid, gid int
	groups   []int
}

// lookUpAccount returns an account that changes nothing unless the process is root's.
func lookUpAccount(name string, groups []string) (account, error) {
	a := account{uid: -1, gid: -1}
	if os.Geteuid() != 0 {
		return a, nil
	}
	var ids []string
	for _, name := range groups {
		group, err := user.LookupGroup(name)
		if err != nil {
			return a, fmt.Errorf("%w; make the group, or change the setting", err)
		}
		ids = append(ids, group.Gid)
	}
	if name != "" {
		u, err := user.Lookup(name)
		if err != nil {
			return a, fmt.Errorf("%w; make the user, or change the setting", err)
		}
		if ids == nil {
			others, _ := u.GroupIds() // the main group will do
			ids = append([]string{u.Gid}, others...)
		}
		a.uid, _ = strconv.Atoi(u.Uid) // ids are decimal on Unix
	}
	for _, id := range ids {
		gid, _ := strconv.Atoi(id)
		a.groups = append(a.groups, gid)
		a.gid = a.groups[0]
	}
	return a, nil
}

func (a account) become() (err error) {
	if a.gid >= 0 {
		err = cmp.Or(syscall.Setgroups(a.groups), syscall.Setgid(a.gid))
	}
	if err == nil && a.uid >= 0 {
		err = syscall.Setuid(a.uid)
	}
	if err != nil {
		return fmt.Errorf("take the user and group of the settings: %w", err)
	}
	return nil
}
