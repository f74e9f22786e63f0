(** Sliced runs and plans: a schedule over a store whose slots may be empty. *)
From Halfulp Require Export Model.Graph.
From Coq Require Import Sorted.

(** [Plan::Step]: a node, and the slots to free once it is computed. *)
Definition step := (nat * list nat)%type.

Section Lowering.
  Context {op : Type} (g : graph op).

  Definition schedule (roots : list nat) : list nat := filter (needed_for g roots) (seq 0 (length g)).

  Definition read_by (nodes : list nat) (j : nat) : bool := existsb (fun i => mem j (operands_of g i)) nodes.

  Fixpoint release_after_last_use (kept : nat -> bool) (order : list nat) : list step :=
    match order with
    | [] => []
    | i :: later =>
        (i, filter (fun j => negb (kept j || read_by later j)) (operands_of g i))
          :: release_after_last_use kept later
    end.

  Definition plan (roots : list nat) (kept : nat -> bool) := release_after_last_use kept (schedule roots).
  (** [Network::interpret] frees nothing. *)
  Definition slice (roots : list nat) := plan roots (fun _ => true).
End Lowering.

Section Running.
  Context {op V : Type} (absent : V) (apply : op -> list V -> V) (g : graph op).

  Definition store := nat -> option V.
  Definition holds (slots : store) (j : nat) : bool := if slots j then true else false.
  Definition or_else (junk : nat -> V) (slots : store) (j : nat) : V :=
    match slots j with Some v => v | None => junk j end.

  (** Fails if a step reads a slot that is empty: freed, masked or not yet computed. *)
  Fixpoint execute_from (slots : store) (steps : list step) : option store :=
    match steps with
    | [] => Some slots
    | (i, released) :: later =>
        match nth_error g i with
        | Some n =>
            if forallb (holds slots) (operands n) then
              let v := compute apply (or_else (fun _ => absent) slots) n in
              execute_from (fun j => if j =? i then Some v else if mem j released then None
                  else slots j) later
            else None
        | None => None
        end
    end.
  Definition execute := execute_from (fun _ => None).

  Hypothesis Hg : well_formed g.
  Let right (slots : store) j := slots j = Some (value absent apply g j).

  Lemma execute_invariant kept order : StronglySorted lt order -> forall slots,
    (forall i, In i order -> i < length g) ->
    (forall i j, In i order -> In j (operands_of g i) -> In j order \/ right slots j) ->
    exists final, execute_from slots (release_after_last_use g kept order) = Some final /\
      (forall j, kept j = true -> In j order \/ right slots j -> right final j) /\
      (forall j, final j = None \/ final j = slots j \/ In j order /\ right final j).
  Proof.
    induction 1 as [|i later _ IH Hlater]; intros slots Hinside Hready.
    { exists slots. repeat split; auto. now intros j _ [[]|]. }
    rewrite Forall_forall in Hlater. destruct (node_at g i) as [n Hn]; [auto with datatypes|].
    assert (Hoperands : forall j, In j (operands n) -> right slots j).
    { rewrite <- (operands_of_node Hn). intros j Hj. pose proof (Hg _ _ Hj).
      destruct (Hready i j) as [[|Hin%Hlater]|]; auto with datatypes; lia. }
    cbn. rewrite Hn. replace (forallb _ _) with true.
    2: { symmetry. apply forallb_forall. intros j Hj. unfold holds. now rewrite (Hoperands j Hj). }
    replace (compute _ _ n) with (value absent apply g i).
    2: { rewrite (value_equation _ _ _ _ _ Hg Hn). unfold compute. f_equal. apply map_ext_in.
         intros j Hj. unfold or_else. now rewrite (Hoperands j Hj). }
    match goal with |- context [execute_from ?s _] => set (next := s) end.
    assert (Hnext : forall j, kept j || read_by g later j = true ->
                              In j (i :: later) \/ right slots j -> In j later \/ right next j).
    { intros j Hlive Hj. unfold right, next. destruct (Nat.eqb_spec j i) as [->|]; [now right|].
      destruct (mem j _) eqn:E; [|destruct Hj as [[]|]; auto; congruence].
      apply mem_In, filter_In in E as [_ E]. now rewrite Hlive in E. }
    destruct (IH next) as (final & Hrun & Hkept & Hrest); [auto with datatypes| |].
    { intros u j Hu Hj. apply Hnext; [|eauto with datatypes].
      apply orb_true_iff. right. apply existsb_exists. exists u. now rewrite mem_In. }
    exists final. repeat split; [easy| |].
    - intros j Hk Hj. apply Hkept, Hnext; auto. now rewrite Hk.
    - intros j. destruct (Hrest j) as [|[E|[]]]; auto. unfold right. rewrite E. unfold next.
      destruct (Nat.eqb_spec j i) as [->|]; [auto|]. destruct (mem _ _); auto.
  Qed.

  Lemma filter_seq_sorted f count : forall first, StronglySorted lt (filter f (seq first count)).
  Proof.
    induction count; intros first; cbn; [constructor|]. destruct (f first); [constructor|]; auto.
    apply Forall_forall. intros j [Hj%in_seq _]%filter_In. lia.
  Qed.

  Lemma in_schedule roots i : In i (schedule g roots) <-> i < length g /\ needed_for g roots i = true.
  Proof. unfold schedule. rewrite filter_In, in_seq. intuition lia. Qed.

  (** The run succeeds, so no step read an empty slot. It holds all that was to be kept, and nothing but
      values of the complete run. *)
  Theorem a_plan_never_reads_a_freed_slot roots kept :
    exists slots, execute (plan g roots kept) = Some slots /\
      (forall i, In i (schedule g roots) -> kept i = true -> slots i = Some (value absent apply g i)) /\
      (forall i, slots i = None \/ In i (schedule g roots) /\ slots i = Some (value absent apply g i)).
  Proof.
    destruct (execute_invariant kept (schedule g roots) (filter_seq_sorted _ _ _) (fun _ => None))
      as (slots & Hrun & Hkept & Hrest).
    - now intros i [Hi _]%in_schedule.
    - intros i j [Hi Hneeded]%in_schedule Hj. left. apply in_schedule. pose proof (Hg _ _ Hj).
      split; [lia|]. rewrite the_mask_is_the_ancestors in * by easy. eauto using ancestor_below.
    - exists slots. repeat split; [easy| |].
      + intros i Hi Hk. apply Hkept; auto.
      + intros i. destruct (Hrest i) as [|[|]]; auto.
  Qed.

  Theorem a_sliced_run_is_the_complete_run_on_its_mask roots :
    exists slots, execute (slice g roots) = Some slots /\
      forall i, i < length g ->
      slots i = if needed_for g roots i then Some (value absent apply g i) else None.
  Proof.
    destruct (a_plan_never_reads_a_freed_slot roots (fun _ => true)) as (slots & Hrun & Hkept & Hrest).
    exists slots. split; [easy|]. intros i Hi. destruct (needed_for g roots i) eqn:E.
    - apply Hkept; [now apply in_schedule|easy].
    - destruct (Hrest i) as [|[[_ H]%in_schedule _]]; congruence.
  Qed.
End Running.
