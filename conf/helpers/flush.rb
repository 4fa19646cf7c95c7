# Loaded before Ruby code, so that what it printed has arrived when it is killed. Each write is flushed at once. That
# is slow for a flood of writes, so a flood is buffered for a moment, and then a thread flushes it.
module CordonFlush
  FIRST_WRITES = 5000
  LATER_WRITES = 100
  FLOOD_SECONDS_PER_WRITE = 0.0001
  BUFFERED_SECONDS = 0.05

  class << self
    def flush_each(writes)
      @writes_left = writes
      @flood_before = now + writes * FLOOD_SECONDS_PER_WRITE
      @buffering = false
    end

    def after_write
      return if @buffering && @thread.alive? # a forked child has no such thread

      STDOUT.flush
      @writes_left -= 1
      buffer_if_flooded if @writes_left.zero?
    end

    private

    def now
      Process.clock_gettime(Process::CLOCK_MONOTONIC)
    end

    def buffer_if_flooded
      return flush_each(LATER_WRITES) if now > @flood_before

      @thread = Thread.new { flush_later }
      @buffering = true
    rescue ThreadError
      flush_each(FIRST_WRITES)
    end

    def flush_later
      sleep BUFFERED_SECONDS
      flush_each(LATER_WRITES)
      STDOUT.flush
    rescue IOError, SystemCallError
      nil # the program meets the same error at its next write
    end
  end

  def write(*texts)
    size = super
    CordonFlush.after_write
    size
  end
end

CordonFlush.flush_each(CordonFlush::FIRST_WRITES)
STDOUT.extend(CordonFlush)
# This is there only if Ruby was started before its code was known.
load "#{__dir__}/warm.rb" if File.exist?("#{__dir__}/warm.rb")
