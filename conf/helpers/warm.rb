# Lets Ruby start before its code is known. core/runtimes/warm.h gives the protocol.
#
# Up to 3.3, Ruby opens its script, loads its libraries, and only then parses the script. This waits in between, writes
# the code to the file, and opens that again. Ruby itself runs it, as after a cold start.
lambda do
  message_fd, mark, not_saved = 3, "cordon-warm\n", 3
  directory = File.dirname(__FILE__)
  workspace = ENV.fetch("CORDON_WORKSPACE")
  source = ObjectSpace.each_object(File).find { |file| !file.closed? && file.path == $0 }
  flush = File.binread("#{directory}/flush.rb")
  Dir.each_child(directory) { |name| File.unlink("#{directory}/#{name}") }
  Dir.rmdir(directory)

  # The first part of each loaded library's name, such as "rubygems".
  roots = $LOAD_PATH.map { |root| "#{root}/" }
  names = $LOADED_FEATURES.flat_map { |path| roots.select { |root| path.start_with?(root) }.map { |root| path[root.size..-1] } }
  loaded = names.map { |name| name[%r{[^/.]*}] }.uniq

  # Whether a cold start could have taken one of those from the workspace.
  shadowed = lambda do
    Dir.children(workspace).any? { |name| loaded.include?(name.b.sub(/\.(rb|so)\z/, "")) }
  rescue SystemCallError
    true
  end

  socket = IO.new(message_fd, "rb")
  message = socket.read
  socket.close
  STDOUT.syswrite(mark) if message == "s" && source
  exit!(not_saved) unless message.start_with?("r")

  name, code, *words = message.byteslice(1..-1).split("\0", -1)
  name, *words = [name, *words].map { |word| word.force_encoding(Encoding.find("locale")) }
  script = "#{directory}/#{name}"
  Dir.mkdir(directory, 0o700)
  File.binwrite("#{directory}/flush.rb", flush)
  File.binwrite(script, code)
  # Ruby has already noted its script's name, and looked for options in its first line.
  if script != $0 || code.start_with?("#!") || !source || shadowed.call
    exec("ruby", "-I#{workspace}", "-r#{directory}/flush.rb", script, *words)
  end
  $LOAD_PATH.unshift(workspace)
  ARGV.replace(words)
  source.reopen(script)
end.call
