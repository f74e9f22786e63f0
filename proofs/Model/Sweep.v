(** The reverse sweep of src/autodiff/sweep.cpp in both of its readings: [scan] computes, as [Run::backward]
    does, and [differentiate] records. Definitions only; all of them can be run. *)
From Halfulp Require Export Model.Graph.

(** A derivative rule is a straight-line program over the cotangent and the operands. *)
Inductive reference := Cotangent | Operand (position : nat) | Step (number : nat).
Record program {op : Type} := Program { steps : list (op * list reference); result : reference }.
Arguments program : clear implicits.

(** All that the sweep knows of the operations. An operation includes its attributes and types. *)
Record rulebook {op : Type} := {
  rule : op -> nat -> option (program op); (** by operand position; [None] if that passes no cotangent *)
  add_all : op -> op;                      (** the n-ary sum, at the type of the given operation's result *)
  one : op -> op;
  zero : op -> op;
}.
Arguments rulebook : clear implicits.

Definition fetch {H} (cotangent : H) (operands made : list H) (r : reference) : H :=
  match r with
  | Cotangent => cotangent
  | Operand k => nth k operands cotangent
  | Step k => nth k made cotangent
  end.

(** Terms wait in one list, in the order of their arrival, each with the node that it is for. *)
Definition terms {H} (i : nat) (pending : list (nat * H)) : list H :=
  map snd (filter (fun term => fst term =? i) pending).

(** An operand that gets a share of a node's cotangent, and the rule for that share. *)
Definition edge op := (nat * program op)%type.

Section Masking.
  Context {op : Type} (book : rulebook op).

  Fixpoint edges_from (o : op) (position : nat) (operands : list nat) : list (edge op) :=
    match operands with
    | [] => []
    | j :: rest => match rule book o position with Some p => [(j, p)] | None => [] end
                   ++ edges_from o (S position) rest
    end.

  (** The edges for which [Graph::passes_cotangent] holds. *)
  Definition edges (n : node op) : list (edge op) :=
    if detached n then [] else edges_from (code n) 0 (operands n).

  Definition passes_to (g : graph op) (i : nat) : list nat :=
    match nth_error g i with Some n => map fst (edges n) | None => [] end.

  Fixpoint leading_to (g : graph op) (wrt : list nat) (count : nat) : list nat :=
    match count with
    | 0 => wrt
    | S i => let found := leading_to g wrt i in
             if existsb (fun j => mem j found) (passes_to g i) then i :: found else found
    end.

  (** The nodes that are in [wrt], or pass a cotangent to such a node. *)
  Definition wanted_for (g : graph op) (wrt : list nat) : nat -> bool :=
    let found := leading_to g wrt (length g) in fun i => mem i found.
  Definition everything (_ : nat) := true.

  Definition wanted_edges (wanted : nat -> bool) (n : node op) := filter (fun e => wanted (fst e)) (edges n).

  Definition reads_operand (p : program op) (k : nat) : bool :=
    existsb (fun r => match r with Operand position => position =? k | _ => false end)
            (result p :: flat_map snd (steps p)).

  Definition read_by_rules (wanted : nat -> bool) (n : node op) : list nat :=
    map (fun k => nth k (operands n) 0)
        (filter (fun k => existsb (fun e => reads_operand (snd e) k) (wanted_edges wanted n))
                (seq 0 (length (operands n)))).

  Definition wanted_below (wanted : nat -> bool) (g : graph op) (i : nat) : list nat :=
    match nth_error g i with Some n => map fst (wanted_edges wanted n) | None => [] end.

  (** The forward values that a training plan keeps for scans from any of [targets]. *)
  Definition read_set (wanted : nat -> bool) (g : graph op) (targets : list nat) : list nat :=
    flat_map (fun i => match nth_error g i with Some n => read_by_rules wanted n | None => [] end)
             (mark (wanted_below wanted g) (length g) targets).
End Masking.

Section Computing.
  Context {op V : Type} (book : rulebook op) (apply : op -> list V -> V).

  Fixpoint run_steps (cotangent : V) (args made : list V) (todo : list (op * list reference)) : list V :=
    match todo with
    | [] => made
    | (o, refs) :: rest =>
        run_steps cotangent args (made ++ [apply o (map (fetch cotangent args made) refs)]) rest
    end.

  Definition run_rule (p : program op) (cotangent : V) (args : list V) : V :=
    fetch cotangent args (run_steps cotangent args [] (steps p)) (result p).

  Definition total (n : node op) (ts : list V) : V :=
    match ts with [lone] => lone | _ => apply (add_all book (code n)) ts end.

  Context (wanted : nat -> bool) (g : graph op) (table : nat -> V).

  Definition shares (n : node op) (cotangent : V) : list (nat * V) :=
    map (fun e => (fst e, run_rule (snd e) cotangent (map table (operands n)))) (wanted_edges book wanted n).

  (** The cotangent of each node below [count] that is reached. *)
  Fixpoint scan_from (count : nat) (pending : list (nat * V)) : list (nat * V) :=
    match count with
    | 0 => []
    | S i =>
        match nth_error g i, terms i pending with
        | Some n, (_ :: _) as ts => let c := total n ts in (i, c) :: scan_from i (pending ++ shares n c)
        | _, _ => scan_from i pending
        end
    end.

  (** [Run::vjp], from the forward values in [table]. *)
  Definition scan (target : nat) (seed : V) := scan_from (S target) [(target, seed)].
End Computing.

Section Recording.
  Context {op : Type} (book : rulebook op).

  Definition append (tape : graph op) (o : op) (args : list nat) : graph op * nat :=
    (tape ++ [Node op o args false], length tape).

  Fixpoint record_steps (tape : graph op) (cotangent : nat) (args made : list nat) todo :
    graph op * list nat :=
    match todo with
    | [] => (tape, made)
    | (o, refs) :: rest =>
        let (tape, id) := append tape o (map (fetch cotangent args made) refs) in
        record_steps tape cotangent args (made ++ [id]) rest
    end.

  Fixpoint record_shares (tape : graph op) (cotangent : nat) (args : list nat) (todo : list (edge op))
      : graph op * list (nat * nat) :=
    match todo with
    | [] => (tape, [])
    | (j, p) :: rest =>
        let (tape, made) := record_steps tape cotangent args [] (steps p) in
        let (tape, others) := record_shares tape cotangent args rest in
        (tape, (j, fetch cotangent args made (result p)) :: others)
    end.

  Definition record_total (tape : graph op) (n : node op) (ts : list nat) : graph op * nat :=
    match ts with [lone] => (tape, lone) | _ => append tape (add_all book (code n)) ts end.

  Fixpoint record_from (wanted : nat -> bool) (g tape : graph op) (count : nat) (pending : list (nat * nat))
      : graph op * list (nat * nat) :=
    match count with
    | 0 => (tape, [])
    | S i =>
        match nth_error g i, terms i pending with
        | Some n, (_ :: _) as ts =>
            let (tape, c) := record_total tape n ts in
            let (tape, arrived) := record_shares tape c (operands n) (wanted_edges book wanted n) in
            let (tape, reached) := record_from wanted g tape i (pending ++ arrived) in
            (tape, (i, c) :: reached)
        | _, _ => record_from wanted g tape i pending
        end
    end.

  (** [other] stands in for a node that does not exist. *)
  Definition code_of (other : op) (g : graph op) (i : nat) : op := nth i (map code g) other.

  Fixpoint record_results (other : op) (g tape : graph op) (reached : list (nat * nat)) (wrt : list nat)
      : graph op * list nat :=
    match wrt with
    | [] => (tape, [])
    | w :: rest =>
        let (tape, id) := match terms w reached with
                          | c :: _ => (tape, c)
                          | [] => append tape (zero book (code_of other g w)) []
                          end in
        let (tape, ids) := record_results other g tape reached rest in
        (tape, id :: ids)
    end.

  (** [Tape::vjp]: the longer graph, and the node of each gradient. [tape] is [g], or goes on from it. *)
  Definition record_vjp (other : op) (g tape : graph op) (target seed : nat) (wrt : list nat) :=
    let (tape, reached) := record_from (wanted_for book g wrt) g tape (S target) [(target, seed)] in
    record_results other g tape reached wrt.

  (** [Tape::differentiate] *)
  Definition differentiate (other : op) (g : graph op) (target : nat) (wrt : list nat) :=
    let (tape, seed) := append g (one book (code_of other g target)) [] in
    record_vjp other g tape target seed wrt.

  Context {V : Type} (apply : op -> list V -> V).

  (** [Gradients::of] *)
  Definition gradient (other : op) (g : graph op) (reached : list (nat * V)) (w : nat) : V :=
    hd (apply (zero book (code_of other g w)) []) (terms w reached).

  (** [Run::backward] *)
  Definition backward (other : op) (wanted : nat -> bool) (g : graph op) (table : nat -> V) (target : nat) :=
    scan book apply wanted g table target (apply (one book (code_of other g target)) []).
End Recording.
