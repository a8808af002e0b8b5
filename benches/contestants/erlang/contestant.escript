#!/usr/bin/env escript
%% Erlang/OTP with its JIT: a gen_server with the state of programs/plugins/keeper.hk, and no sandbox.
-module(contestant).
-mode(compile).
-behaviour(gen_server).
-export([main/1, init/1, handle_call/3, handle_cast/2, code_change/3]).

main([Job, _Scratch]) ->
    [{Kind, Bytes}] = maps:to_list(json:decode(list_to_binary(Job))),
    {ok, Server} = gen_server:start_link(?MODULE, Bytes div 128, []),
    serve(job(Kind, Server)).

job(<<"ActorCall">>, Server) ->
    {fun() -> gen_server:call(Server, {add, 20000, 22}) end, fun(Sum) -> Sum end};
job(<<"Reload">>, Server) ->
    Upgrade = fun() ->
        ok = sys:suspend(Server),
        ok = sys:change_code(Server, ?MODULE, old, []),
        ok = sys:resume(Server)
    end,
    {Upgrade, fun(ok) -> gen_server:call(Server, rows) end}.

%% The clock of CPU time counts only milliseconds here, so wall time stands for both.
serve({Step, Answer} = Work) ->
    case io:get_line("") of
        eof ->
            ok;
        Line ->
            {Times, _} = string:to_integer(Line),
            {Nanoseconds, Last} = timer:tc(fun() -> repeat(Times, Step) end, nanosecond),
            Seconds = Nanoseconds / 1.0e9,
            Sample = #{wall_seconds => Seconds, cpu_seconds => Seconds, answer => integer_to_binary(Answer(Last))},
            io:put_chars([json:encode(Sample), $\n]),
            serve(Work)
    end.

repeat(1, Step) -> Step();
repeat(Times, Step) -> Step(), repeat(Times - 1, Step).

init(Rows) -> {ok, {0, [{Id, binary:copy(<<"x">>, 120)} || Id <- lists:seq(1, Rows)]}}.

handle_call({add, A, B}, _From, {Calls, Rows}) -> {reply, A + B, {Calls + 1, Rows}};
handle_call(rows, _From, {_, Rows} = State) -> {reply, length(Rows), State}.

handle_cast(_Message, State) -> {noreply, State}.

code_change(_Old, State, _Extra) -> {ok, State}.
