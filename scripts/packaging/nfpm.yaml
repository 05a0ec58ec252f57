# scripts/package fills a folder and runs nfpm in it.
name: nbspd
arch: ${ARCH}
platform: linux
version: ${VERSION}
section: net
priority: optional
maintainer: ${MAINTAINER}
description: |-
  NOAAPort feed server
  Receives the NOAAPort broadcast, keeps its products in a spool, and feeds them
  to slaves, filters and decoders. It speaks Nbsp's protocols as well as its own.
umask: 0o022

contents:
  - {src: bin/*, dst: /usr/bin/}
  - {dst: /etc/nbspd, type: dir}
  - {dst: /etc/nbspd/site, type: dir}
  - {dst: /etc/nbspslave, type: dir}
  - {dst: /etc/nbspslave/site, type: dir}
  - {src: etc/nbspd/*, dst: /etc/nbspd/, type: config|noreplace}
  - {src: etc/nbspslave/*, dst: /etc/nbspslave/, type: config|noreplace}
  - {src: systemd/*, dst: /usr/lib/systemd/system/}
  - {src: share/man/man1/*, dst: /usr/share/man/man1/}
  - {src: share/man/man8/*, dst: /usr/share/man/man8/}
  - {src: share/bash-completion/completions/*, dst: /usr/share/bash-completion/completions/}
  - {src: share/fish/vendor_completions.d/*, dst: /usr/share/fish/vendor_completions.d/}
  - {src: share/zsh/site-functions/*, dst: /usr/share/zsh/vendor-completions/, packager: deb}
  - {src: share/zsh/site-functions/*, dst: /usr/share/zsh/site-functions/, packager: rpm}
  - {src: share/nbspd, dst: /usr/share/nbspd, type: tree}
  - {src: share/doc/nbspd, dst: /usr/share/doc/nbspd, type: tree}

scripts:
  postinstall: ../postinstall
  preremove: ../preremove

overrides:
  deb:
    depends: [passwd]
  rpm:
    depends: [shadow-utils]
