(** Graphs and their values, for any operations and any element type. Mirrors include/halfulp/graph.hpp. *)
From Coq Require Export Arith Bool Lia List.
Export ListNotations.

(** A leaf is a node without operands. *)
Record node {op : Type} := Node { code : op; operands : list nat; detached : bool }.
Arguments node : clear implicits.
Definition graph op := list (node op).

Definition operands_of {op} (g : graph op) (i : nat) : list nat :=
  match nth_error g i with Some n => operands n | None => [] end.

Definition descending (below : nat -> list nat) := forall i j, In j (below i) -> j < i.
Definition well_formed {op} (g : graph op) := descending (operands_of g).

Lemma operands_of_node {op} {g : graph op} {i n} : nth_error g i = Some n -> operands_of g i = operands n.
Proof. unfold operands_of. now intros ->. Qed.

Lemma operands_of_inside {op} (g : graph op) i j : In j (operands_of g i) -> i < length g.
Proof. unfold operands_of. rewrite <- nth_error_Some. now destruct (nth_error g i). Qed.

Lemma node_at {op} (g : graph op) i : i < length g -> exists n, nth_error g i = Some n.
Proof. rewrite <- nth_error_Some. destruct (nth_error g i); [eauto | easy]. Qed.

Lemma well_formed_snoc {op} (g : graph op) n :
  well_formed g -> (forall j, In j (operands n) -> j < length g) -> well_formed (g ++ [n]).
Proof.
  intros Hg Hn i j. unfold operands_of. destruct (lt_dec i (length g)).
  - rewrite nth_error_app1 by easy. apply Hg.
  - rewrite nth_error_app2 by lia. destruct (i - length g) as [|[|]]; cbn; try easy.
    intros Hj%Hn. lia.
Qed.

Section Values.
  Context {op V : Type} (absent : V) (apply : op -> list V -> V).

  Definition compute (table : nat -> V) (n : node op) : V := apply (code n) (map table (operands n)).

  (** A complete run: every node in recording order. *)
  Definition forward (g : graph op) : list V :=
    fold_left (fun table n => table ++ [compute (fun j => nth j table absent) n]) g [].
  Definition value (g : graph op) : nat -> V := let table := forward g in fun i => nth i table absent.

  Lemma forward_snoc g n : forward (g ++ [n]) = forward g ++ [compute (value g) n].
  Proof. unfold forward. now rewrite fold_left_app. Qed.

  Lemma forward_length g : length (forward g) = length g.
  Proof. induction g using rev_ind; [easy|]. rewrite forward_snoc, !app_length. cbn. lia. Qed.

  Lemma value_snoc g n : value (g ++ [n]) (length g) = compute (value g) n.
  Proof. unfold value at 1. rewrite forward_snoc, <- forward_length. apply nth_middle. Qed.

  Theorem appending_changes_no_value g more i : i < length g -> value (g ++ more) i = value g i.
  Proof.
    intros Hi. induction more as [|n more IH] using rev_ind; [now rewrite app_nil_r|].
    rewrite <- IH, app_assoc. unfold value. rewrite forward_snoc. apply app_nth1.
    rewrite forward_length, app_length. lia.
  Qed.

  Lemma value_equation g i n : well_formed g -> nth_error g i = Some n -> value g i = compute (value g) n.
  Proof.
    intros Hg Hn. specialize (Hg i). rewrite (operands_of_node Hn) in Hg.
    destruct (nth_error_split _ _ Hn) as (before & after & -> & <-).
    transitivity (compute (value before) n).
    - change (n :: after) with ([n] ++ after).
      rewrite app_assoc, appending_changes_no_value, value_snoc; [easy|].
      rewrite app_length. cbn. lia.
    - unfold compute. f_equal. apply map_ext_in. intros j Hj. symmetry. auto using appending_changes_no_value.
  Qed.

  Lemma value_outside g i : nth_error g i = None -> value g i = absent.
  Proof. rewrite nth_error_None, <- forward_length. apply nth_overflow. Qed.
End Values.

(** * Masks *)

Definition mem (i : nat) (set : list nat) : bool := existsb (Nat.eqb i) set.

Lemma mem_In i set : mem i set = true <-> In i set.
Proof.
  unfold mem. rewrite existsb_exists. split.
  - now intros (j & Hj & ->%Nat.eqb_eq).
  - exists i. now rewrite Nat.eqb_refl.
Qed.

Section Marking.
  Variable below : nat -> list nat.

  Inductive ancestor (roots : list nat) : nat -> Prop :=
  | ancestor_root i : In i roots -> ancestor roots i
  | ancestor_below i j : ancestor roots i -> In j (below i) -> ancestor roots j.

  (** One pass from node [count - 1] down to 0. *)
  Fixpoint mark (count : nat) (marked : list nat) : list nat :=
    match count with
    | 0 => marked
    | S i => mark i (if mem i marked then below i ++ marked else marked)
    end.

  Lemma mark_keeps count : forall marked i, In i marked -> In i (mark count marked).
  Proof. induction count; cbn; intros; [easy|]. apply IHcount. destruct (mem _ _); auto with datatypes. Qed.

  Lemma mark_sound roots count : forall marked,
    (forall i, In i marked -> ancestor roots i) -> forall i, In i (mark count marked) -> ancestor roots i.
  Proof.
    induction count; cbn; intros marked H; [easy|]. apply IHcount.
    destruct (mem count marked) eqn:E; [|easy]. apply mem_In in E.
    intros i [Hi|Hi]%in_app_or; eauto using ancestor_below.
  Qed.

  Hypothesis Hbelow : descending below.

  Lemma mark_above count : forall marked i, count <= i -> In i (mark count marked) -> In i marked.
  Proof.
    induction count; cbn; intros marked i Hi H; [easy|]. apply IHcount in H; [|lia].
    destruct (mem _ _); [|easy]. apply in_app_or in H as [H%Hbelow|H]; [lia|easy].
  Qed.

  Lemma mark_closed count : forall marked i j,
    i < count -> In i (mark count marked) -> In j (below i) -> In j (mark count marked).
  Proof.
    induction count; intros marked i j Hi Hm Hj; [lia|]. cbn in *.
    destruct (Nat.eq_dec i count) as [->|]; [|apply (IHcount _ i); auto; lia].
    apply mark_above in Hm; [|easy]. apply mark_keeps. destruct (mem count marked) eqn:E.
    - auto with datatypes.
    - apply mem_In in Hm. congruence.
  Qed.

  Lemma mark_exact count roots i :
    (forall i j, In j (below i) -> i < count) -> In i (mark count roots) <-> ancestor roots i.
  Proof.
    intros Hcount. split; [apply mark_sound, ancestor_root|].
    induction 1; eauto using mark_keeps, mark_closed.
  Qed.
End Marking.

(** [Graph::needed_for] *)
Definition needed_for {op} (g : graph op) (roots : list nat) : nat -> bool :=
  let marked := mark (operands_of g) (length g) roots in fun i => mem i marked.

Theorem the_mask_is_the_ancestors {op} (g : graph op) roots i :
  well_formed g -> needed_for g roots i = true <-> ancestor (operands_of g) roots i.
Proof. intros Hg. unfold needed_for. rewrite mem_In. apply mark_exact, operands_of_inside. easy. Qed.

Lemma value_depends_on_ancestors {op V} absent (apply : op -> list V -> V) g other roots :
  well_formed g -> well_formed other ->
  (forall i, ancestor (operands_of g) roots i -> nth_error other i = nth_error g i) ->
  forall i, ancestor (operands_of g) roots i -> value absent apply other i = value absent apply g i.
Proof.
  intros Hg Hother Hsame i. induction i as [i IH] using lt_wf_ind. intros Hi. specialize (Hsame i Hi).
  destruct (nth_error g i) as [n|] eqn:E; [|now rewrite !value_outside].
  rewrite !(value_equation _ _ _ i n) by easy. unfold compute. f_equal. apply map_ext_in.
  rewrite <- (operands_of_node E). eauto using ancestor_below.
Qed.
