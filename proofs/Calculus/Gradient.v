(** Over the reals the scan is the gradient, on any graph of tensors, if each rule is a derivative. *)
From Halfulp Require Export Calculus.Vectors Model.Masking.

Definition add_up {A} (f : A -> R) (l : list A) : R := fold_right (fun a rest => f a + rest) 0 l.

Lemma add_up_app {A} (f : A -> R) a b : add_up f (a ++ b) = add_up f a + add_up f b.
Proof. unfold add_up. induction a; cbn; lra. Qed.

Section LocalDerivative.
  Context {op : Type} (book : rulebook op) (apply : op -> list vector -> vector) (size : nat -> nat).

  (** Node [i], which is [n], at the operands in [point]: however they move, the change of c . result is
      accounted for by the shares that the rules give for [c]. An operand without a share must have no effect
      to first order, as a comparison has none away from a tie. *)
  Definition rules_are_derivatives (point : nat -> vector) (i : nat) (n : node op) :=
    forall (x : R -> nat -> vector) d c,
      x 0 = point -> (forall j, In j (operands n) -> moves (size j) (fun t => x t j) (d j)) ->
      slope (fun t => dot (size i) c (compute apply (x t) n)) 0
            (add_up (fun share => dot (size (fst share)) (snd share) (d (fst share)))
                    (shares book apply everything point n c)).
End LocalDerivative.

Section Gradient.
  Context {op : Type} (book : rulebook op) (other : op) (g : graph op) (target : nat).
  (** [apply t] is the meaning of the operations at time [t]; [size i] is the length of node [i]. *)
  Context (apply : R -> op -> list vector -> vector) (size : nat -> nat) (direction : nat -> vector).

  Let v (t : R) : nat -> vector := value (fun _ => 0) (apply t) g.
  Let needed := ancestor (operands_of g) (target :: nil).
  Definition is_leaf (i : nat) : bool := match operands_of g i with [] => true | _ => false end.

  Hypothesis Hg : well_formed g.
  Hypothesis Htarget : (target < length g)%nat.
  Hypothesis Hadd : forall o ts j, apply 0 (add_all book o) ts j = add_up (fun t => t j) ts.
  Hypothesis Hzero : forall o j, apply 0 (zero book o) [] j = 0.
  (** The leaves move, and nothing else does. *)
  Hypothesis Hleaves : forall i, needed i -> is_leaf i = true ->
    moves (size i) (fun t => v t i) (direction i).
  Hypothesis Hoperations : forall i n, needed i -> nth_error g i = Some n -> is_leaf i = false ->
    (forall t, apply t (code n) = apply 0 (code n)) /\ rules_are_derivatives book (apply 0) size (v 0) i n.

  Let tangent (i : nat) : vector := fun j => Derive (fun t => v t i j) 0.
  Let effect (term : nat * vector) := dot (size (fst term)) (snd term) (tangent (fst term)).

  Lemma needed_inside i : needed i -> (i < length g)%nat.
  Proof. induction 1 as [i [<-|[]]|i j _ IH Hj%Hg]; lia. Qed.

  Lemma operation_slope i n c : needed i -> nth_error g i = Some n -> is_leaf i = false ->
    (forall j, needed j -> (j < i)%nat -> moves (size j) (fun t => v t j) (tangent j)) ->
    slope (fun t => dot (size i) c (v t i)) 0 (add_up effect (shares book (apply 0) everything (v 0) n c)).
  Proof.
    intros Hi Hn Hleaf Hbelow. destruct (Hoperations i n Hi Hn Hleaf) as [Hfixed Hrules].
    eapply slope_ext; [|apply (Hrules v tangent c eq_refl)].
    - intros t. unfold v. rewrite (value_equation _ _ _ _ _ Hg Hn). unfold compute. now rewrite (Hfixed t).
    - rewrite <- (operands_of_node Hn). intros j Hj. apply Hbelow; [now apply ancestor_below with i|auto].
  Qed.

  Lemma all_move i : needed i -> moves (size i) (fun t => v t i) (tangent i).
  Proof.
    induction i as [i IH] using lt_wf_ind. intros Hi j Hj. apply Derive_correct.
    destruct (is_leaf i) eqn:Hleaf; [eexists; now apply Hleaves|].
    destruct (node_at g i (needed_inside i Hi)) as [n Hn]. eexists.
    eapply slope_ext; [intros t; apply (dot_basis (size i) j (v t i) Hj)|]. apply (operation_slope i n); auto.
  Qed.

  (** The sweep keeps this sum: a node's terms are traded for shares of the same effect. *)
  Let outstanding (count : nat) (pending : list (nat * vector)) :=
    add_up (fun term => if (fst term <? count)%nat then effect term else 0) pending.

  Lemma outstanding_step i pending :
    outstanding (S i) pending = outstanding i pending + add_up (fun c => effect (i, c)) (terms i pending).
  Proof.
    unfold outstanding, add_up. induction pending as [|[j c] rest IH]; [cbn; lra|].
    rewrite terms_cons. cbn [fold_right fst]. rewrite IH.
    destruct (Nat.eqb_spec j i), (Nat.ltb_spec j i), (Nat.ltb_spec j (S i)); try lia; subst; cbn [fold_right];
      lra.
  Qed.

  Lemma outstanding_all count pending :
    (forall j, In j (map fst pending) -> (j < count)%nat) ->
    outstanding count pending = add_up effect pending.
  Proof.
    unfold outstanding, add_up. induction pending as [|term rest IH]; intros H; [easy|].
    cbn [fold_right map] in *.
    rewrite IH, (proj2 (Nat.ltb_lt _ _)); auto with datatypes.
  Qed.

  Lemma effect_of_total i n ts : effect (i, total book (apply 0) n ts) = add_up (fun c => effect (i, c)) ts.
  Proof.
    transitivity (effect (i, fun j => add_up (fun t => t j) ts)).
    - apply sum_ext. intros j _. cbn [fst snd]. f_equal. destruct ts as [|? [|]]; try apply Hadd. cbn. lra.
    - induction ts as [|t ts IH]; [now apply dot_zero|]. cbn [add_up fold_right].
      fold (add_up (fun c => effect (i, c)) ts). rewrite <- IH. unfold effect, dot. rewrite <- sum_plus.
      apply sum_ext. intros. cbn. unfold add_up. ring.
  Qed.

  Let sweep := scan_from book (apply 0) everything g (v 0).
  Let at_leaves (count : nat) (reached : list (nat * vector)) :=
    sum count (fun i =>
      if is_leaf i then dot (size i) (gradient book (apply 0) other g reached i) (direction i) else 0).

  Lemma sweep_stays_below count : forall pending i, (count <= i)%nat -> terms i (sweep count pending) = [].
  Proof.
    unfold sweep. induction count as [|k IH]; intros pending i Hi; [easy|]. cbn [scan_from].
    destruct (nth_error g k), (terms k pending); rewrite ?terms_cons, ?(proj2 (Nat.eqb_neq k i));
      try apply IH; lia.
  Qed.

  Lemma sweep_keeps_the_sum count : forall pending,
    (forall j, In j (map fst pending) -> needed j) ->
    at_leaves count (sweep count pending) = outstanding count pending.
  Proof.
    induction count as [|i IH]; intros pending Hneeded.
    { unfold outstanding, add_up. clear Hneeded. induction pending; cbn in *; lra. }
    rewrite outstanding_step. unfold sweep. cbn [scan_from]. fold sweep.
    destruct (terms i pending) as [|t ts] eqn:E.
    { replace (match nth_error g i with Some _ => _ | None => _ end) with (sweep i pending)
        by now destruct nth_error.
      rewrite <- IH by easy. unfold at_leaves. cbn [sum]. f_equal. unfold gradient.
      rewrite sweep_stays_below by easy.
      destruct (is_leaf i); [apply dot_zero; intros; apply Hzero|easy]. }
    pose proof (Hneeded i (terms_some E)) as Hi. destruct (node_at g i (needed_inside i Hi)) as [n Hn].
    rewrite Hn, <- (effect_of_total i n). set (c := total _ _ _ _). set (arrived := shares _ _ _ _ _ _).
    assert (Harrived : forall j, In j (map fst arrived) -> In j (operands_of g i)).
    { unfold arrived. rewrite (shares_nodes _ _ _ _ _ Hn).
      eauto using passes_to_operands, wanted_below_passes. }
    transitivity (at_leaves i (sweep i (pending ++ arrived))
                  + if is_leaf i then dot (size i) c (direction i) else 0).
    { unfold at_leaves, gradient. cbn [sum]. rewrite terms_cons, Nat.eqb_refl. f_equal.
      apply sum_ext. intros j Hj. now rewrite terms_cons, (proj2 (Nat.eqb_neq i j)) by lia. }
    rewrite IH.
    2: { intros j. rewrite map_app. intros [|Hj%Harrived]%in_app_or; [auto|now apply ancestor_below with i]. }
    unfold outstanding at 1. rewrite add_up_app. fold (outstanding i pending) (outstanding i arrived).
    rewrite (outstanding_all i arrived), Rplus_assoc by auto. f_equal.
    eapply slope_unique; [|apply slope_dot, all_move, Hi]. cbn [fst snd]. destruct (is_leaf i) eqn:Hleaf.
    - destruct arrived as [|[j ?]]; [cbn; rewrite Rplus_0_l; now apply slope_dot, Hleaves|].
      unfold is_leaf in Hleaf.
      destruct (operands_of g i); [now destruct (Harrived j (or_introl eq_refl))|easy].
    - rewrite Rplus_0_r. apply operation_slope; auto using all_move.
  Qed.

  (** As the leaves move in any direction, seed . target changes at the rate that the gradients predict. *)
  Theorem the_scan_is_the_gradient seed :
    let reached := scan book (apply 0) everything g (v 0) target seed in
    is_derive (fun t => dot (size target) seed (v t target)) 0
      (sum (S target) (fun i =>
         if is_leaf i then dot (size i) (gradient book (apply 0) other g reached i) (direction i) else 0)).
  Proof.
    assert (Hroot : needed target) by now do 2 constructor.
    eapply slope_eq; [now apply slope_dot, all_move|]. symmetry.
    etransitivity; [apply (sweep_keeps_the_sum (S target) ((target, seed) :: nil)); now intros j [<-|[]]|].
    rewrite outstanding_all; [apply Rplus_0_r|]. intros j [<-|[]]. cbn. lia.
  Qed.
End Gradient.
