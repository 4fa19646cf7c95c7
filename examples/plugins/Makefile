# Builds the example plugins against an installed Cordon. For one in an unusual place, set PKG_CONFIG_PATH.
all: bubble.so capped.so ssh.so snippets.so polite.so

capped.so ssh.so: PACKAGES = cordon-kit
snippets.so: PACKAGES = cordon-kit libcurl

%.so: %.c
	$(CC) $(CFLAGS) -shared -fPIC -o $@ $< $$(pkg-config --cflags --libs cordon $(PACKAGES))

.PHONY: all
